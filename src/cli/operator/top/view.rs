//! What `top` has on its screen.

use std::collections::HashMap;

use cellkeep::Cell;
use ratatui::Frame;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::style::{Color, Style, Stylize};
use ratatui::text::{Line, Span};
use ratatui::widgets::{Block, Borders, Paragraph, Row, Table, TableState, Wrap};

use super::sessions::SessionPane;
use crate::cli::operator::cell_text;
use crate::cli::operator::managers::{Listed, Listing};
use crate::cli::operator::table::{self, CPU, HEADINGS, SESSION, STATE};
use crate::console::colour::{self, RED};
use crate::console::terminal::safe_line;

const KEYS: &str = "↑↓ select   s stop   t stack   PgUp PgDn scroll   q quit";

#[derive(Default)]
pub struct View {
    pub message: String,
    pub wants_stack: bool,
    pub sessions: SessionPane,
    listing: Listing,
    /// A run id. If its cell goes, nothing is selected: a stop must not land on a neighbour.
    selection: Option<String>,
    table: TableState,
    loads: HashMap<String, Load>,
    /// The selected cell's text, once it has come.
    details: Option<String>,
    pages_back: usize,
}

/// A kernel's processor time at a cell's age, and its share of a core since the look before.
#[derive(Clone, Copy)]
struct Load {
    age_ms: u64,
    cpu_ms: u64,
    percent: Option<u64>,
}

impl View {
    pub fn selected(&self) -> Option<&Listed> {
        self.listing.cells.get(self.position()?)
    }

    fn position(&self) -> Option<usize> {
        let selection = self.selection.as_ref()?;
        self.listing
            .cells
            .iter()
            .position(|listed| listed.cell.run_id == *selection)
    }

    pub fn lacks_details(&self) -> bool {
        self.details.is_none()
    }

    pub fn show(&mut self, listing: Listing) {
        let loads = listing.cells.iter().filter_map(|Listed { cell, .. }| {
            let (age_ms, cpu_ms) = (cell.duration_ms, cell.usage?.cpu_ms);
            let percent = self.loads.get(&cell.run_id).and_then(|before| {
                let used = 100 * cpu_ms.saturating_sub(before.cpu_ms);
                used.checked_div(age_ms.saturating_sub(before.age_ms))
                    .or(before.percent)
            });
            Some((
                cell.run_id.clone(),
                Load {
                    age_ms,
                    cpu_ms,
                    percent,
                },
            ))
        });
        self.loads = loads.collect();
        self.listing = listing;
        if self.selection.is_none() {
            self.step(0);
        }
    }

    pub fn show_details(&mut self, cell: &Cell) {
        if self.selection.as_ref() == Some(&cell.run_id) {
            let mut text = cell_text::details(cell);
            if cell.is_settled() {
                text += &cell_text::standing(cell);
            } else if text.is_empty() {
                text += "No output yet.";
            }
            self.details = Some(text.replace('\t', "    "));
        }
    }

    pub fn step(&mut self, rows: isize) {
        let next = self
            .position()
            .map_or(0, |row| row.saturating_add_signed(rows));
        if let Some(listed) = self.listing.cells.get(next) {
            self.selection = Some(listed.cell.run_id.clone());
            (self.details, self.pages_back) = (None, 0);
        }
    }

    pub fn scroll(&mut self, pages_back: isize) {
        self.pages_back = self.pages_back.saturating_add_signed(pages_back);
    }

    pub fn draw(&mut self, frame: &mut Frame<'_>) {
        let cells = &self.listing.cells;
        let live = cells
            .iter()
            .filter(|listed| !listed.cell.is_settled())
            .count();
        let open = self.sessions.count();
        let title = format!("cellkeep top   live cells: {live}   sessions: {open}");
        let title = Line::from(title).bold();
        let Rect { width, height, .. } = frame.area();
        let sessions = self.sessions.lines(usize::from(height / 8), width.into());
        let errors = self
            .listing
            .unreachable
            .iter()
            .map(|why| Line::styled(safe_line(why), style(RED)));
        let heading: Vec<_> = [title].into_iter().chain(errors.take(3)).collect();
        let rows = (cells.len() + 1).min(usize::from(frame.area().height / 2).max(2));
        let [top, list, pane, busiest, message, keys] = frame.area().layout(&Layout::vertical([
            Constraint::Length(heading.len() as u16),
            Constraint::Length(rows as u16),
            Constraint::Fill(1),
            Constraint::Length(sessions.len() as u16),
            Constraint::Length(1),
            Constraint::Length(1),
        ]));
        frame.render_widget(Paragraph::new(heading), top);
        frame.render_widget(Paragraph::new(sessions), busiest);
        self.draw_cells(frame, list);
        self.draw_details(frame, pane);
        frame.render_widget(
            Line::from(safe_line(self.message.trim_end())).bold(),
            message,
        );
        frame.render_widget(Line::from(KEYS), keys);
    }

    fn draw_cells(&mut self, frame: &mut Frame<'_>, area: Rect) {
        let fields = |listed: &Listed| {
            let mut row = table::row(listed);
            let percent = self
                .loads
                .get(&listed.cell.run_id)
                .and_then(|load| load.percent);
            row[CPU] = percent.map_or_else(|| "-".to_owned(), |percent| format!("{percent}%"));
            row[SESSION] = table::ending(&row[SESSION], usize::from(area.width / 7).max(8));
            row
        };
        let rows: Vec<_> = self.listing.cells.iter().map(fields).collect();
        let mut widths = table::widths(&rows).map(|width| Constraint::Length(width as u16));
        widths[CPU] = Constraint::Length(4);
        widths[HEADINGS.len() - 1] = Constraint::Fill(1);
        let rows = rows
            .into_iter()
            .zip(&self.listing.cells)
            .map(|(row, listed)| {
                let mut fields = row.map(Span::raw);
                fields[STATE].style = style(table::tone(&listed.cell));
                Row::new(fields)
            });
        let table = Table::new(rows, widths)
            .header(Row::new(HEADINGS).bold())
            .row_highlight_style(Style::new().reversed())
            .highlight_symbol("> ");
        self.table.select(self.position());
        frame.render_stateful_widget(table, area, &mut self.table);
    }

    fn draw_details(&mut self, frame: &mut Frame<'_>, area: Rect) {
        let block = Block::new().borders(Borders::TOP);
        let Some(run_id) = self.selected().map(|listed| listed.cell.run_id.clone()) else {
            let hint = if self.listing.cells.is_empty() {
                "No cells yet."
            } else {
                "Select a cell."
            };
            return frame.render_widget(
                Paragraph::new(hint).wrap(Wrap::default()).block(block),
                area,
            );
        };
        let block = block.title(format!("Output of {run_id} "));
        let inner = block.inner(area);
        let height = usize::from(inner.height).max(1);
        let text = self.details.as_deref().unwrap_or_default();
        let lines: Vec<_> = text
            .lines()
            .flat_map(|line| fold(line, inner.width.into()))
            .collect();
        self.pages_back = self.pages_back.min(lines.len().saturating_sub(1) / height);
        let first = lines.len().saturating_sub(height * (self.pages_back + 1));
        let shown: Vec<_> = lines
            .into_iter()
            .skip(first)
            .take(height)
            .map(Line::raw)
            .collect();
        frame.render_widget(Paragraph::new(shown).block(block), area);
    }
}

/// Cuts a line into rows. `Paragraph` would, but does not say how many, which showing the end needs.
fn fold(line: &str, width: usize) -> Vec<&str> {
    let (mut rows, mut start, mut used) = (Vec::new(), 0, 0);
    for (at, character) in line.char_indices() {
        let needed = Span::raw(&line[at..at + character.len_utf8()]).width();
        if used + needed > width && at > start {
            rows.push(&line[start..at]);
            (start, used) = (at, 0);
        }
        used += needed;
    }
    rows.push(&line[start..]);
    rows
}

fn style(tone: colour::Style) -> Style {
    match tone.get_fg_color().filter(|_| colour::wants_colour()) {
        Some(anstyle::Color::Ansi(code)) => Style::new().fg(Color::Indexed(code as u8)),
        _ => Style::new(),
    }
}
