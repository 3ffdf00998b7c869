//! The report for people.

use std::time::Duration;

use cellkeep::{Cause, Cell, Closed, Event, EventKind};
use cellkeep_manager::render::{self, Part};

use super::layout::Layout;
use super::{ImageFolder, Report};
use crate::cli::run::live_cell::LiveCell;
use crate::cli::run::outcome::{Outcome, Standing};
use crate::cli::run::stdout_writer::StdoutWriter;
use crate::console::colour::{BOLD, CYAN, DIM, GREEN, PLAIN, RED, Style, YELLOW};

const SPINNER: [&str; 10] = ["⠋", "⠙", "⠹", "⠸", "⠼", "⠴", "⠦", "⠧", "⠇", "⠏"];

pub struct Plain {
    layout: Layout,
    image_folder: ImageFolder,
    /// The run id of the cell under the last heading, or empty if that cell has had its last word.
    speaker: Option<String>,
    frame: usize,
}

impl Plain {
    pub fn new(writer: StdoutWriter, image_folder: ImageFolder) -> Self {
        Self {
            layout: Layout::new(writer),
            image_folder,
            speaker: None,
            frame: 0,
        }
    }

    fn heading(&mut self, mark: &str, live: &LiveCell) {
        if self.speaker.replace(live.cell.run_id().into()).is_some() {
            self.layout.say(&[]);
        }
        let (language, place) = (live.block.language, &live.block.place);
        let (title, detail) = match &live.block.options.summary {
            Some(summary) => (format!("{summary:.80}"), format!("  {language} · {place}")),
            None => (place.clone(), format!("  {language}")),
        };
        self.layout
            .say(&[(CYAN, mark), (BOLD, &title), (DIM, &detail)]);
    }

    /// Names the cell again if another has spoken since.
    fn turn_to(&mut self, live: &LiveCell) {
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

    /// Shows one part, if the cell has it. A value and an error are told apart by their colour.
    fn show(&mut self, cell: &Cell, part: Part, style: Style) {
        let Some(passage) = part.of(cell) else { return };
        match (part, passage.label) {
            (_, None) => return self.layout.remark(&passage.text),
            (Part::Value | Part::Error, _) => {}
            (_, Some(label)) => self.layout.remark(label),
        }
        self.layout.quote(style, &passage.text);
    }

    fn displays(&mut self, live: &LiveCell, cell: &Cell) -> Result<(), String> {
        for display in render::displays(cell) {
            let text = render::display_text(display);
            let path = match text {
                Some(_) if !self.image_folder.was_chosen() => None,
                _ => self.image_folder.save(&live.block, display)?,
            };
            match (path, text.as_deref().or(display.data.as_str())) {
                (Some(path), _) => {
                    let saved = format!("Saved {} to ", display.mime_type);
                    self.layout.say(&[
                        (CYAN, "▣ "),
                        (PLAIN, &saved),
                        (CYAN, &path.to_string_lossy()),
                    ]);
                }
                (None, Some(text)) => self.layout.quote(PLAIN, text),
                (None, None) => self.layout.quote(PLAIN, &format!("{:#}", display.data)),
            }
        }
        Ok(())
    }
}

impl Report for Plain {
    fn event(&mut self, event: &Event) {
        if let EventKind::Nudge { run_id, nudge, .. } = &event.kind {
            self.layout
                .say(&[(YELLOW, "… "), (PLAIN, &nudge.describe(run_id))]);
            if let Some(stack) = &nudge.stack {
                self.layout.quote(DIM, stack);
            }
            self.speaker = Some(String::new());
        }
    }

    fn started(&mut self, live: &LiveCell) {
        self.heading("▶ ", live);
    }

    fn output(&mut self, live: &LiveCell, _: u64, text: &str) {
        self.turn_to(live);
        self.layout.stream(PLAIN, text);
    }

    fn detached(&mut self, live: &LiveCell) {
        self.turn_to(live);
        let text = format!(
            "Cell {} detached, and goes on in the background.",
            live.cell.run_id()
        );
        self.layout.say(&[(CYAN, "↪ "), (PLAIN, &text)]);
        self.speaker = Some(String::new());
    }

    fn ended(&mut self, live: &LiveCell, cell: &Cell, standing: Standing) -> Result<(), String> {
        let cell = &crate::config::flag_names::with_flags(cell.clone());
        if live.is_detached() {
            self.heading("◆ Notice: ", live);
        }
        self.turn_to(live);
        self.show(cell, Part::LateOutput, PLAIN);
        self.show(cell, Part::Stderr, PLAIN);
        let saved = self.displays(live, cell);
        self.show(cell, Part::Value, CYAN);
        match standing {
            Standing::Good => {}
            Standing::Bad => self.show(cell, Part::Error, RED),
            _ => self.show(cell, Part::Error, YELLOW),
        }
        let (style, mark, aside) = match standing {
            Standing::Good if live.block.options.expects_error => {
                (GREEN, "✓ ", ", though an error was expected")
            }
            Standing::Good => (GREEN, "✓ ", ""),
            Standing::Expected => (YELLOW, "✓ ", ", as expected"),
            Standing::Bad => (RED, "✗ ", ""),
            Standing::Abandoned => (YELLOW, "■ ", ""),
        };
        let outcome = render::outcome(cell, &seconds(Duration::from_millis(cell.duration_ms)));
        let outcome = outcome.trim_start_matches("was ");
        self.layout
            .say(&[(style, &format!("{mark}{outcome}{aside}"))]);
        self.show(cell, Part::FreshKernel, PLAIN);
        if standing != Standing::Abandoned {
            self.show(cell, Part::Verdict, PLAIN);
        }
        if standing == Standing::Bad && cell.cause == Some(Cause::Timeout) {
            self.layout.remark(
                "To allow it longer, give the cell timeout=SECONDS or the run --timeout SECONDS.",
            );
        }
        saved
    }

    fn shows_progress(&self) -> bool {
        self.layout.is_terminal()
    }

    fn progress(&mut self, cells: &[(&LiveCell, Option<String>)]) {
        let describe = |(live, phase): &(&LiveCell, Option<String>)| {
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
        let line = [(CYAN, SPINNER[self.frame]), (PLAIN, " "), (DIM, &text)];
        self.layout
            .progress(if cells.is_empty() { &[] } else { &line });
    }

    fn synced(&mut self, closed: &Closed) {
        if let Some(synced) = &closed.sync {
            self.layout.say(&[]);
            self.layout.say(&[(CYAN, "⇄ "), (BOLD, "Sync")]);
            self.layout.quote(PLAIN, &synced.describe());
        }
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
        let (style, verdict) = if outcome.cause().is_some() {
            (RED, "✗ Failed")
        } else {
            (GREEN, "✓ Passed")
        };
        self.layout.say(&[]);
        self.layout.say(&[
            (style, verdict),
            (
                PLAIN,
                &format!(" in {}: {}", seconds(duration), counts.join(", ")),
            ),
        ]);
    }
}

fn seconds(duration: Duration) -> String {
    match duration.as_millis() {
        milliseconds @ ..1000 => format!("{milliseconds} ms"),
        _ => format!("{:.1} s", duration.as_secs_f64()),
    }
}
