//! What a shell, or a cell in it, writes to the report pipe.

#[path = "../../kernel/bash/guest/src"]
mod product {
    pub mod report;
    pub mod variables;
}

use cellkeep_kernel::Variable;

use self::product::report::ReportReader;
use self::product::variables::describe;

/// A stream reads the same however it is cut, and nothing in it spoils the next report.
pub fn reports(input: &[u8]) {
    let stream = [input, b"\0state\n# 7 3\0"].concat();
    let [whole, others @ ..] = crate::cuts(&stream).map(|pieces| {
        let mut reader = ReportReader::default();
        let reports = pieces.flat_map(|piece| reader.feed(piece));
        reports
            .map(|it| (it.cell, it.status, it.state))
            .collect::<Vec<_>>()
    });
    assert!(others.iter().all(|other| *other == whole));
    assert_eq!(
        whole.last(),
        Some(&(Some(7), 3, Some(b"state\n# 7 3".into())))
    );

    serde_json::from_str::<Vec<Variable>>(&describe(input, b"")).unwrap();
    assert_eq!(describe(input, input), "[]");
}
