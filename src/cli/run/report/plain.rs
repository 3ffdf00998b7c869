//! The report for people.

use std::time::Duration;

use cellkeep::{Cause, Cell};
use serde_json::Value;

use super::page::{Ink, Page};
use super::{Gallery, Report};
use crate::cli::run::outcome::{Outcome, Standing};
use crate::cli::run::outlet::Outlet;
use crate::cli::run::runner::Live;

const SPINNER: [&str; 10] = ["⠋", "⠙", "⠹", "⠸", "⠼", "⠴", "⠦", "⠧", "⠇", "⠏"];

pub struct Plain {
    page: Page,
    gallery: Gallery,
    /// The run id of the cell under the last heading, or empty if that cell has had its last word.
    speaker: Option<String>,
    frame: usize,
}

impl Plain {
    pub fn new(outlet: Outlet, gallery: Gallery) -> Self {
        Self {
            page: Page::new(outlet),
            gallery,
            speaker: None,
            frame: 0,
        }
    }

    fn heading(&mut self, mark: &str, live: &Live) {
        if self.speaker.replace(live.cell.run_id().into()).is_some() {
            self.page.say(&[]);
        }
        let (language, place) = (live.block.language, &live.block.place);
        let (title, detail) = match &live.block.options.summary {
            Some(summary) => (format!("{summary:.80}"), format!("  {language} · {place}")),
            None => (place.clone(), format!("  {language}")),
        };
        self.page
            .say(&[(Ink::Cyan, mark), (Ink::Bold, &title), (Ink::Dim, &detail)]);
    }

    /// Names the cell again if another has spoken since.
    fn turn_to(&mut self, live: &Live) {
        if self.speaker.as_deref() != Some(live.cell.run_id()) {
            self.heading(
                if live.is_detached() {
                    "▷ In the background: "
                } else {
                    "▷ Continued: "
                },
                live,
            );
        }
    }

    fn displays(&mut self, live: &Live, cell: &Cell) -> Result<(), String> {
        for display in crate::render::displays::beside_value(cell) {
            if let Some(text) = display.text.as_ref().filter(|_| !self.gallery.was_chosen()) {
                self.page.quote(Ink::Plain, text);
                continue;
            }
            match (self.gallery.save(&live.block, display)?, &display.data) {
                (Some(path), _) => {
                    let saved = format!("Saved {} to ", display.mime_type);
                    self.page.say(&[
                        (Ink::Cyan, "▣ "),
                        (Ink::Plain, &saved),
                        (Ink::Cyan, &path.to_string_lossy()),
                    ]);
                }
                (None, Value::String(text)) => self.page.quote(Ink::Plain, text),
                (None, data) => self.page.quote(Ink::Plain, &format!("{data:#}")),
            }
        }
        Ok(())
    }
}

impl Report for Plain {
    fn started(&mut self, live: &Live) {
        self.heading("▶ ", live);
    }

    fn output(&mut self, live: &Live, _: u64, text: &str) {
        self.turn_to(live);
        self.page.stream(Ink::Plain, text);
    }

    fn detached(&mut self, live: &Live) {
        self.turn_to(live);
        let text = format!(
            "Cell {} detached, and goes on in the background.",
            live.cell.run_id()
        );
        self.page.say(&[(Ink::Cyan, "↪ "), (Ink::Plain, &text)]);
        self.speaker = Some(String::new());
    }

    fn ended(&mut self, live: &Live, cell: &Cell, standing: Standing) -> Result<(), String> {
        let cell = &crate::render::spelling::with_flags(cell.clone());
        if live.is_detached() {
            self.heading("◆ Notice: ", live);
        }
        self.turn_to(live);
        if let Some(text) = &cell.late_output {
            self.page
                .remark("Written between the previous cell and this one:");
            self.page.quote(Ink::Plain, text);
        }
        let saved = self.displays(live, cell);
        if let Some(value) = &cell.value {
            self.page.quote(Ink::Cyan, value);
        }
        if let Some(error) = cell.error.as_ref().filter(|_| standing != Standing::Good) {
            self.page.quote(
                if standing == Standing::Bad {
                    Ink::Red
                } else {
                    Ink::Yellow
                },
                &error.traceback,
            );
        }
        let (ink, mark, aside) = match standing {
            Standing::Good if live.block.options.expects_error => {
                (Ink::Green, "✓ ", ", though an error was expected")
            }
            Standing::Good => (Ink::Green, "✓ ", ""),
            Standing::Expected => (Ink::Yellow, "✓ ", ", as expected"),
            Standing::Bad => (Ink::Red, "✗ ", ""),
            Standing::Abandoned => (Ink::Yellow, "■ ", ""),
        };
        self.page
            .say(&[(ink, &format!("{mark}{}{aside}", ending(cell, standing)))]);
        if let Some(why) = &cell.kernel_replaced {
            self.page
                .remark(&format!("It ran in a fresh kernel. {why}"));
        }
        if standing != Standing::Abandoned
            && cell.was_state_in_doubt()
            && let Some(verdict) = cell.verdict()
        {
            self.page.remark(&verdict);
        }
        if standing == Standing::Bad && cell.cause == Some(Cause::Timeout) {
            self.page.remark(
                "To allow it longer, give the cell timeout=SECONDS or the run --timeout SECONDS.",
            );
        }
        saved
    }

    fn shows_progress(&self) -> bool {
        self.page.is_terminal()
    }

    fn progress(&mut self, cells: &[(&Live, Option<String>)]) {
        let describe = |(live, phase): &(&Live, Option<String>)| {
            let mode = if live.is_detached() {
                "in the background"
            } else {
                "running"
            };
            let phase = phase
                .as_ref()
                .map(|phase| format!(": {phase}"))
                .unwrap_or_default();
            format!(
                "{} {mode} for {:.1} s{phase}",
                live.block.short_place(),
                live.since.elapsed().as_secs_f64()
            )
        };
        let text = cells
            .iter()
            .rev()
            .map(describe)
            .collect::<Vec<_>>()
            .join("  ·  ");
        self.frame = (self.frame + 1) % SPINNER.len();
        let line = [
            (Ink::Cyan, SPINNER[self.frame]),
            (Ink::Plain, " "),
            (Ink::Dim, &text),
        ];
        self.page
            .progress(if cells.is_empty() { &[] } else { &line });
    }

    fn finish(&mut self, outcome: &Outcome, duration: Duration) {
        if self.speaker.is_none() {
            return;
        }
        let kinds = [
            (Standing::Good, "completed"),
            (Standing::Expected, "failed as expected"),
            (Standing::Bad, "failed"),
            (Standing::Abandoned, "cancelled"),
        ];
        let counts = kinds.map(|(standing, name)| (outcome.count(standing), name));
        let unfinished =
            outcome.planned_cells - counts.iter().map(|(count, _)| count).sum::<usize>();
        let counts = counts
            .into_iter()
            .chain([(unfinished, "not finished")])
            .filter(|(count, _)| *count > 0);
        let counts: Vec<_> = counts
            .map(|(count, name)| format!("{count} {name}"))
            .collect();
        let (ink, verdict) = if outcome.cause().is_some() {
            (Ink::Red, "✗ Failed")
        } else {
            (Ink::Green, "✓ Passed")
        };
        self.page.say(&[]);
        self.page.say(&[
            (ink, verdict),
            (
                Ink::Plain,
                &format!(" in {}: {}", seconds(duration), counts.join(", ")),
            ),
        ]);
    }
}

fn ending(cell: &Cell, standing: Standing) -> String {
    let time = seconds(Duration::from_millis(cell.duration_ms));
    match cell.cause.filter(|_| standing != Standing::Good) {
        None => format!("completed in {time}"),
        Some(Cause::Error) => format!("failed after {time}"),
        Some(Cause::Timeout) => format!("timed out after {time}"),
        Some(Cause::Crash) => format!("crashed after {time}"),
        Some(Cause::Memory) => format!("ran out of memory after {time}"),
        Some(Cause::HardLimit) => format!(
            "cancelled at its hard limit of {} s",
            cell.hard_limit_seconds.unwrap_or_default()
        ),
        Some(_) => match &cell.stop_reason {
            Some(reason) => format!("cancelled after {time}: {reason}"),
            None => format!("cancelled after {time}"),
        },
    }
}

fn seconds(duration: Duration) -> String {
    match duration.as_millis() {
        milliseconds @ ..1000 => format!("{milliseconds} ms"),
        _ => format!("{:.1} s", duration.as_secs_f64()),
    }
}
