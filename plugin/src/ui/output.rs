//! Standard output as a whole: with `-o json` or `-o yaml` it is one document, however the command ends, and a
//! command whose result could not be written has failed.

use std::io::{self, ErrorKind};
use std::sync::{Mutex, MutexGuard, PoisonError};

use serde::Serialize;
use serde_json::{Value, json};

use crate::args::Format;
use crate::failure::{Exit, Failure, Result};
use crate::ui;

struct Stdout {
    format: Format,
    /// Printed when the command ends.
    result: Option<Value>,
    has_output: bool,
    fault: Option<io::Error>,
}

static STDOUT: Mutex<Stdout> = Mutex::new(Stdout {
    format: Format::Text,
    result: None,
    has_output: false,
    fault: None,
});

fn stdout() -> MutexGuard<'static, Stdout> {
    STDOUT.lock().unwrap_or_else(PoisonError::into_inner)
}

pub fn begin(format: Format) {
    stdout().format = format;
}

/// Whether standard output is for a program.
pub fn is_data() -> bool {
    matches!(stdout().format, Format::Json | Format::Yaml)
}

/// Makes `data` the document to print, if one is asked for. Returns whether it is.
pub fn set_result(data: impl Serialize) -> bool {
    stdout().result = Some(json!(data));
    is_data()
}

/// `data`, with what [`ui::redact`] takes out of any text.
pub fn redacted(data: &impl Serialize) -> Value {
    fn redact(value: &mut Value) {
        match value {
            Value::String(text) => *text = ui::redact(text),
            Value::Array(items) => items.iter_mut().for_each(redact),
            Value::Object(fields) => fields.values_mut().for_each(redact),
            _ => {}
        }
    }
    let mut value = json!(data);
    redact(&mut value);
    value
}

/// Takes note of a write, and returns whether it worked. A reader that has gone away is no fault.
pub fn wrote(result: io::Result<()>) -> bool {
    let (mut stdout, is_written) = (stdout(), result.is_ok());
    stdout.has_output = true;
    if let Some(error) = result
        .err()
        .filter(|error| error.kind() != ErrorKind::BrokenPipe)
    {
        stdout.fault.get_or_insert(error);
    }
    is_written
}

/// Prints what is left to print, and says how the command has ended.
pub fn end(outcome: Result<Exit>) -> Exit {
    if is_data() && !stdout().has_output {
        let mut document = stdout().result.take().unwrap_or(json!({}));
        if let (Err(failure), true) = (&outcome, document.is_object()) {
            document["error"] = json!({"message": failure.message, "next": failure.next, "exitStatus": failure.exit as u8});
        }
        let print = if stdout().format == Format::Json {
            ui::json
        } else {
            ui::yaml
        };
        ui::print_data(&print(&redacted(&document)));
    }
    let exit = outcome.unwrap_or_else(ui::report);
    let fault = stdout().fault.take();
    match fault.map(|error| {
        ui::report(Failure::failed(format!(
            "could not write the result: {error}"
        )))
    }) {
        Some(failed) if exit == Exit::Done => failed,
        _ => exit,
    }
}
