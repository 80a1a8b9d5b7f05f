//! How the commands print, and the exit codes that they end with.

use std::io::{self, Write};
use std::process::ExitCode;

use comfy_table::{Table, presets};

/// An end that a script may want to tell from a failure, which is 1, and from a mistake in the flags, which is 2.
#[derive(Debug, thiserror::Error)]
pub enum Verdict {
    #[error("{0}")]
    NothingToDo(String),
    #[error("something needs attention")]
    Alert,
}

impl Verdict {
    pub fn nothing_to_do(remark: &str) -> anyhow::Error {
        Self::NothingToDo(plain(remark)).into()
    }
}

pub fn exit_code(outcome: anyhow::Result<()>) -> anyhow::Result<ExitCode> {
    let Err(error) = outcome else { return Ok(ExitCode::SUCCESS) };
    let code = match error.downcast_ref() {
        Some(Verdict::NothingToDo(_)) => 3,
        Some(Verdict::Alert) => 4,
        // As after `| head`.
        None if error.downcast_ref().is_some_and(|it: &io::Error| it.kind() == io::ErrorKind::BrokenPipe) => {
            return Ok(ExitCode::SUCCESS);
        }
        None => return Err(error),
    };
    crate::cli::report(error);
    Ok(code.into())
}

/// Ids, filters and bodies are users' text, which must neither drive the terminal nor turn a line around.
pub fn plain(text: &str) -> String {
    text.replace(is_disruptive, "\u{fffd}")
}

fn is_disruptive(letter: char) -> bool {
    letter.is_control() || matches!(letter, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

pub fn table<const COLUMNS: usize>(
    header: [&str; COLUMNS],
    rows: impl IntoIterator<Item = [String; COLUMNS]>,
) -> String {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_header(header);
    table.add_rows(rows.into_iter().map(|row| row.map(|text| plain(&text)))).trim_fmt()
}

pub fn print(text: &str) -> anyhow::Result<()> {
    Ok(writeln!(io::stdout(), "{text}")?)
}

/// On one line. JSON itself escapes only some of what drives a terminal.
pub fn print_json(value: &impl serde::Serialize) -> anyhow::Result<()> {
    let escape = |it| if is_disruptive(it) { format!("\\u{:04x}", u32::from(it)) } else { it.into() };
    let json = serde_json::to_string(value)?;
    print(&if json.contains(is_disruptive) { json.chars().map(escape).collect() } else { json })
}

pub fn rate(per_second: f64) -> String {
    format!("{per_second:.*}", usize::from(per_second < 100.0))
}
