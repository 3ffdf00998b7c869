//! The busiest sessions in `top`, where a process that outlived its cell shows.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::time::Instant;

use ratatui::style::Stylize;
use ratatui::text::Line;

use crate::cli::operator::sessions::list::{self, CPU, ListedSession, SESSION};
use crate::cli::operator::table;
use crate::daemon::client::Address;

#[derive(Default)]
pub struct SessionPane(HashMap<Address, Look>);

/// One manager's sessions by name, each with its share of a core since the look before.
struct Look {
    at: Instant,
    sessions: HashMap<String, (ListedSession, Option<u64>)>,
}

impl SessionPane {
    pub fn show(&mut self, address: Address, sessions: Vec<ListedSession>) {
        let before = self.0.remove(&address);
        let percent = |now: &ListedSession| {
            let before = before.as_ref()?;
            let earlier = before.sessions.get(&now.info.session)?.0.info.usage?;
            let used = now.info.usage?.cpu_ms.saturating_sub(earlier.cpu_ms);
            (100 * used).checked_div(before.at.elapsed().as_millis() as u64)
        };
        let sessions = sessions.into_iter().map(|listed| {
            let percent = percent(&listed);
            (listed.info.session.clone(), (listed, percent))
        });
        let (at, sessions) = (Instant::now(), sessions.collect());
        self.0.insert(address, Look { at, sessions });
    }

    pub fn retain(&mut self, is_running: impl Fn(&Address) -> bool) {
        self.0.retain(|address, _| is_running(address));
    }

    pub fn count(&self) -> usize {
        self.0.values().map(|look| look.sessions.len()).sum()
    }

    /// The headings and up to `most` sessions, or nothing if there is no session or no room.
    pub fn lines(&self, most: usize, width: usize) -> Vec<Line<'static>> {
        let mut all: Vec<_> = self
            .0
            .values()
            .flat_map(|it| it.sessions.values())
            .collect();
        if all.is_empty() || most == 0 {
            return Vec::new();
        }
        all.sort_by_key(|(ListedSession { info, manager_pid }, percent)| {
            let processes = info.usage.map(|usage| usage.processes);
            (Reverse((*percent, processes)), &info.session, *manager_pid)
        });
        let rows = all.iter().take(most).map(|(listed, percent)| {
            let mut row = listed.row();
            row[CPU] = percent.map_or_else(|| "-".to_owned(), |percent| format!("{percent}%"));
            row[SESSION] = table::ending(&row[SESSION], (width / 3).max(8));
            row
        });
        let mut lines = list::lines(rows).into_iter().map(Line::from);
        let headings = lines.next().map(Stylize::bold);
        headings.into_iter().chain(lines).collect()
    }
}
