//! Kernels name a setting as the protocol does. To a user of the command line it is a flag.

use cellkeep::{Cause, Cell};
use cellkeep_manager::FIELDS;

/// `text` must be cellkeep's own, and no cell's.
pub fn as_flags(text: &str) -> String {
    // A model gives this one itself, by this name.
    let mut settings: Vec<_> = FIELDS.iter().filter(|it| it.name != "timeout").collect();
    settings.sort_by_key(|field| std::cmp::Reverse(field.name.len()));
    settings.into_iter().fold(text.into(), |text, field| {
        let (name, flag) = (&field.protocol_name, format!("--{}", field.flag()));
        // A name of one word is also a plain word.
        match name == field.name {
            true => text.replace(&format!("`{name}`"), &format!("`{flag}`")),
            false => text.replace(name, &flag),
        }
    })
}

/// In an error that a cell raised, only a line with a hint is cellkeep's own.
fn hints_as_flags(text: &str) -> String {
    let respell = |line: &str| match line.split_once("Hint: ") {
        Some((before, hint)) => format!("{before}Hint: {}", as_flags(hint)),
        None => line.into(),
    };
    text.split_inclusive('\n').map(respell).collect()
}

/// The cell with flags in all that cellkeep says of it.
pub fn with_flags(mut cell: Cell) -> Cell {
    let remarks = [
        &mut cell.interrupt_note,
        &mut cell.kernel_replaced,
        &mut cell.no_checkpoint,
    ];
    for remark in remarks.into_iter().flatten() {
        *remark = as_flags(remark);
    }
    if let Some(error) = &mut cell.error {
        let is_raised = cell.cause == Some(Cause::Error);
        let respell = if is_raised { hints_as_flags } else { as_flags };
        (error.message, error.traceback) = (respell(&error.message), respell(&error.traceback));
    }
    cell
}
