//! `top`: a live view of every manager's cells and sessions.

mod sessions;
mod view;

use std::collections::{HashMap, HashSet};
use std::io::{self, IsTerminal};
use std::mem::ManuallyDrop;
use std::time::Duration;

use cellkeep::Cell;
use futures::future::LocalBoxFuture;
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use ratatui::DefaultTerminal;
use ratatui::crossterm::event::{self, Event, KeyCode, KeyEvent, KeyModifiers};
use serde_json::json;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc;
use tokio::time::MissedTickBehavior;
use view::View;

use super::cells::stop_one;
use super::managers::{Listed, Listing, Managers, Scope};
use super::sessions::list::{self, ListedSession};
use crate::console::Failure;
use crate::daemon::client::{Address, Client};

const REFRESH: Duration = Duration::from_secs(1);
/// Of each manager. Cells stay in view as they end, so the selection does not slip to another.
const SETTLED_CELLS: usize = 30;

/// What a request to a manager came to. None is awaited in turn, so a hung manager freezes nothing.
enum News {
    Cells(Address, Listing),
    Sessions(Address, Vec<ListedSession>),
    Details(String, Option<Box<Cell>>),
    Stopped(String),
}

struct Top<'a> {
    managers: &'a Managers,
    session: Option<&'a str>,
    view: View,
    requests: FuturesUnordered<LocalBoxFuture<'a, News>>,
    listings: HashMap<Address, Listing>,
    being_listed: HashSet<Address>,
    being_measured: HashSet<Address>,
    being_peeked: HashSet<String>,
}

pub async fn run(scope: Scope) -> Result<u8, Failure> {
    if !io::stdout().is_terminal() || !io::stdin().is_terminal() {
        return Err(Failure::usage(
            "top needs a terminal. Use `cellkeep ps --json` in a script.",
        ));
    }
    let managers = scope.managers()?;
    let [interrupt, terminate, hangup] = [
        SignalKind::interrupt(),
        SignalKind::terminate(),
        SignalKind::hangup(),
    ]
    .map(signal);
    let (mut interrupt, mut terminate, mut hangup) = (interrupt?, terminate?, hangup?);
    // Dropping it panics if the terminal has hung up.
    let mut terminal = ManuallyDrop::new(ratatui::try_init()?);
    let top = Top {
        managers: &managers,
        session: scope.session.as_deref(),
        view: View::default(),
        requests: FuturesUnordered::new(),
        listings: HashMap::new(),
        being_listed: HashSet::new(),
        being_measured: HashSet::new(),
        being_peeked: HashSet::new(),
    };
    let outcome = tokio::select! {
        outcome = top.run(&mut terminal) => outcome.map(|()| 0),
        _ = hangup.recv() => Ok(129),
        _ = interrupt.recv() => Ok(130),
        _ = terminate.recv() => Ok(143),
    };
    let _ = terminal.show_cursor();
    let _ = ratatui::try_restore();
    Ok(outcome?)
}

fn read_input() -> mpsc::Receiver<Event> {
    let (sender, events) = mpsc::channel(64);
    std::thread::spawn(
        move || while event::read().is_ok_and(|it| sender.blocking_send(it).is_ok()) {},
    );
    events
}

impl Top<'_> {
    async fn run(mut self, terminal: &mut DefaultTerminal) -> io::Result<()> {
        let (mut input, mut refresh) = (read_input(), tokio::time::interval(REFRESH));
        refresh.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            terminal.draw(|frame| self.view.draw(frame))?;
            tokio::select! {
                _ = refresh.tick() => self.refresh().await,
                Some(news) = self.requests.next() => self.take(news),
                event = input.recv() => match event {
                    Some(Event::Key(key)) if is_quit(key) => return Ok(()),
                    Some(Event::Key(key)) => self.press(key.code),
                    Some(_) => {}
                    None => return Ok(()),
                },
            }
        }
    }

    async fn refresh(&mut self) {
        let (managers, clients) = (self.managers, self.managers.running().await);
        let is_running =
            |address: &Address| clients.iter().any(|client| client.address == *address);
        self.listings.retain(|address, _| is_running(address));
        self.view.sessions.retain(is_running);
        for client in clients {
            self.measure(client.address.clone());
            let address = client.address.clone();
            if self.being_listed.insert(address.clone()) {
                let listing = managers.list_one(client, SETTLED_CELLS);
                self.requests.push(
                    listing
                        .map(|listing| News::Cells(address, listing))
                        .boxed_local(),
                );
            }
        }
        self.peek();
    }

    fn measure(&mut self, address: Address) {
        if self.being_measured.insert(address.clone()) {
            let listing = list::of_one(Client::at(address.clone()), self.session);
            let news = listing.map(|listing| News::Sessions(address, listing.sessions));
            self.requests.push(news.boxed_local());
        }
    }

    fn peek(&mut self) {
        let Some(Listed { cell, address, .. }) = self.view.selected() else {
            return;
        };
        let (run_id, mut client) = (cell.run_id.clone(), Client::at(address.clone()));
        let params = json!({ "cellId": run_id, "stack": self.view.wants_stack });
        if self.being_peeked.insert(run_id.clone()) {
            let peek = async move { News::Details(run_id, client.ask("peek", params).await.ok()) };
            self.requests.push(peek.boxed_local());
        }
    }

    fn take(&mut self, news: News) {
        match news {
            News::Cells(address, listing) => {
                self.being_listed.remove(&address);
                self.listings.insert(address, listing);
                self.view
                    .show(Listing::merge(self.listings.values().cloned()));
                if self.view.lacks_details() {
                    self.peek();
                }
            }
            News::Sessions(address, sessions) => {
                self.being_measured.remove(&address);
                self.view.sessions.show(address, sessions);
            }
            News::Details(run_id, cell) => {
                self.being_peeked.remove(&run_id);
                if let Some(cell) = cell {
                    self.view.show_details(&cell);
                }
            }
            News::Stopped(message) => self.view.message = message,
        }
    }

    fn press(&mut self, key: KeyCode) {
        self.view.message.clear();
        match key {
            KeyCode::Up | KeyCode::Char('k') => self.view.step(-1),
            KeyCode::Down | KeyCode::Char('j') => self.view.step(1),
            KeyCode::PageUp => return self.view.scroll(1),
            KeyCode::PageDown => return self.view.scroll(-1),
            KeyCode::Char('t') => self.view.wants_stack ^= true,
            KeyCode::Char('s') => return self.stop(),
            _ => return,
        }
        self.peek();
    }

    fn stop(&mut self) {
        let Some(Listed { cell, address, .. }) = self.view.selected().cloned() else {
            return;
        };
        self.view.message = format!("Stopping cell {}.", cell.run_id);
        let stop = async move {
            News::Stopped(match stop_one(Client::at(address), &cell, None).await {
                Ok(cell) => format!(
                    "Cell {} has ended. {}",
                    cell.run_id,
                    cell.verdict().unwrap_or_default()
                ),
                Err(error) => Failure::from(error).message,
            })
        };
        self.requests.push(stop.boxed_local());
    }
}

fn is_quit(key: KeyEvent) -> bool {
    matches!(key.code, KeyCode::Char('q') | KeyCode::Esc)
        || key.code == KeyCode::Char('c') && key.modifiers.contains(KeyModifiers::CONTROL)
}
