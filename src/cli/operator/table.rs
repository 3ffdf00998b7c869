//! Cells as rows, for `ps` and `top`.

use cellkeep::{Cell, CellState};
use ratatui::text::Span;

use super::managers::Listed;
use crate::console::colour::{GREEN, RED, Style, YELLOW, paint};
use crate::console::terminal::safe_line;

pub const HEADINGS: [&str; 9] = [
    "RUN", "STATE", "AGE", "CPU", "MEMORY", "LANG", "MANAGER", "SESSION", "SUMMARY",
];
pub const STATE: usize = 1;
pub const CPU: usize = 3;
pub const SESSION: usize = 7;
const SESSION_CHARS: usize = 40;

pub type Row = [String; HEADINGS.len()];

pub fn row(
    Listed {
        cell, manager_pid, ..
    }: &Listed,
) -> Row {
    let own_id = Some(&cell.cell_id).filter(|id| **id != cell.run_id);
    let labels = [cell.summary.as_ref().or(own_id), cell.first_line.as_ref()];
    let labels: Vec<_> = labels.into_iter().flatten().map(String::as_str).collect();
    let dash = || "-".to_owned();
    [
        cell.run_id.clone(),
        state(cell).to_owned(),
        duration(cell.duration_ms),
        cell.usage.map_or_else(dash, |usage| duration(usage.cpu_ms)),
        cell.usage
            .map_or_else(dash, |usage| size(usage.memory_bytes)),
        cell.language.to_string(),
        manager_pid.map_or_else(|| "daemon".to_owned(), |pid| pid.to_string()),
        ending(&safe_line(&cell.session), SESSION_CHARS),
        safe_line(&labels.join(": ")),
    ]
}

fn state(cell: &Cell) -> &'static str {
    match cell.state {
        CellState::Running if cell.queued => "queued",
        CellState::Running => "running",
        CellState::Detached if cell.nudge.is_some() => "quiet",
        CellState::Detached => "detached",
        _ if !cell.is_settled() => "stopping",
        CellState::Completed => "completed",
        CellState::Cancelled => "cancelled",
        _ => "failed",
    }
}

pub fn tone(cell: &Cell) -> Style {
    match cell.state {
        CellState::Completed => GREEN,
        state if state.is_terminal() => RED,
        _ => YELLOW,
    }
}

/// The width of each column, in the terminal's cells.
pub fn widths(rows: &[Row]) -> [usize; HEADINGS.len()] {
    std::array::from_fn(|column| {
        rows.iter()
            .map(|row| width(&row[column]))
            .fold(HEADINGS[column].len(), usize::max)
    })
}

fn width(text: &str) -> usize {
    Span::raw(text).width()
}

pub fn text(cells: &[Listed]) -> String {
    let rows: Vec<_> = cells.iter().map(row).collect();
    let widths = widths(&rows);
    let line = |row: &Row, tone: Option<Style>| {
        let fields = row.iter().enumerate().map(|(column, field)| {
            let gap = " ".repeat(widths[column] - width(field) + 2);
            tone.filter(|_| column == STATE)
                .map_or_else(|| field.clone(), |tone| paint(tone, field))
                + &gap
        });
        fields.collect::<String>().trim_end().to_owned() + "\n"
    };
    let body = rows
        .iter()
        .zip(cells)
        .map(|(row, listed)| line(row, Some(tone(&listed.cell))));
    [line(&HEADINGS.map(String::from), None)]
        .into_iter()
        .chain(body)
        .collect()
}

/// The end of a folder's path says the most.
pub fn ending(text: &str, most: usize) -> String {
    match text.chars().count() {
        count if count <= most => text.to_owned(),
        count => ['…']
            .into_iter()
            .chain(text.chars().skip(count + 1 - most))
            .collect(),
    }
}

pub fn duration(milliseconds: u64) -> String {
    match milliseconds / 1000 {
        seconds @ ..60 => format!("{seconds}.{}s", milliseconds % 1000 / 100),
        seconds @ ..3600 => format!("{}m{:02}s", seconds / 60, seconds % 60),
        seconds => format!("{}h{:02}m", seconds / 3600, seconds % 3600 / 60),
    }
}

fn size(bytes: u64) -> String {
    match bytes as f64 / (1024.0 * 1024.0) {
        mib @ ..1000.0 => format!("{mib:.1}M"),
        mib => format!("{:.1}G", mib / 1024.0),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quantities_take_the_unit_that_fits() {
        assert_eq!(
            [59_999, 60_000, 3_599_999, 90_060_000].map(duration),
            ["59.9s", "1m00s", "59m59s", "25h01m"]
        );
        assert_eq!([3 << 19, 3 << 29].map(size), ["1.5M", "1.5G"]);
        assert_eq!(
            ["/é/b", "/aé/b"].map(|path| ending(path, 4)),
            ["/é/b", "…é/b"]
        );
    }
}
