//! The limits that the library enforces. Input past one is refused with the limit named.

/// The most bytes in a saga id, an event id, a source, a type name or a key.
pub const MAX_ID_BYTES: usize = 255;

/// The most bytes in an event's JSON data. With its key and headers it then fits Kafka's
/// default limit of 1,000,000 bytes.
pub const MAX_EVENT_BYTES: usize = 990_000;

/// The deepest nesting of arrays and objects in an event's data. Handlers could not read more.
pub const MAX_NESTING: usize = 100;

/// The most bytes of an error's text that are stored.
pub const MAX_ERROR_BYTES: usize = 2_000;

/// The furthest ahead that a timer can be set: 100 years.
pub const MAX_DELAY: std::time::Duration = std::time::Duration::from_secs(36_525 * 86_400);

/// The most commands that wait in one instance for their handlers.
pub const MAX_WAITING_COMMANDS: usize = 20_000;

/// The most of those that are for one saga.
pub const MAX_WAITING_COMMANDS_OF_SAGA: usize = 1_000;

/// The most memory that they take together.
pub const MAX_WAITING_COMMAND_BYTES: usize = 32 << 20;

/// Checks an id or a name: 1 to [`MAX_ID_BYTES`] bytes, and no control characters.
///
/// ```
/// use saga_core::limits::check_id;
/// assert!(check_id("saga id", "order-17").is_ok());
/// assert_eq!(check_id("saga id", "").unwrap_err().to_string(), "the saga id is empty");
/// ```
pub fn check_id(what: &str, id: &str) -> anyhow::Result<()> {
    anyhow::ensure!(!id.is_empty(), "the {what} is empty");
    anyhow::ensure!(
        id.len() <= MAX_ID_BYTES,
        "the {what} has {} bytes, and the limit is {MAX_ID_BYTES}",
        id.len()
    );
    anyhow::ensure!(
        !id.contains(char::is_control),
        "the {what} holds a control character"
    );
    Ok(())
}

/// Checks the size and nesting of an event's data.
pub(crate) fn check_data(name: &str, json: &str) -> anyhow::Result<()> {
    anyhow::ensure!(
        json.len() <= MAX_EVENT_BYTES,
        "the event {name} has {} bytes of data, and the limit is {MAX_EVENT_BYTES}",
        json.len()
    );
    let (mut depth, mut rest) = (0, json.as_bytes());
    while let Some(byte) = rest.split_off_first() {
        match byte {
            b'"' => rest = after_string(rest),
            b'[' | b'{' => depth += 1,
            b']' | b'}' => depth -= 1,
            _ => {}
        }
        anyhow::ensure!(
            depth <= MAX_NESTING,
            "the data of the event {name} is nested deeper than the limit of {MAX_NESTING}"
        );
    }
    Ok(())
}

/// What follows the JSON string that `rest` is inside of.
fn after_string(mut rest: &[u8]) -> &[u8] {
    while let Some(n) = memchr::memchr2(b'"', b'\\', rest) {
        if rest[n] == b'"' {
            return &rest[n + 1..];
        }
        rest = rest.get(n + 2..).unwrap_or_default();
    }
    &[]
}

/// Makes an error's text fit a `text` column: at most [`MAX_ERROR_BYTES`], and no NUL.
pub fn clean_error(text: &str) -> String {
    text[..text.floor_char_boundary(MAX_ERROR_BYTES)].replace('\0', "?")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn data_is_refused_one_past_each_limit() {
        let string = |bytes: usize| format!("\"{}\"", "[".repeat(bytes - 2));
        assert!(check_data("E", &string(MAX_EVENT_BYTES)).is_ok());
        assert!(check_data("E", &string(MAX_EVENT_BYTES + 1)).is_err());
        let nested = |depth| "[".repeat(depth) + r#""\"[""# + &"]".repeat(depth);
        assert!(check_data("E", &nested(MAX_NESTING)).is_ok());
        assert!(check_data("E", &nested(MAX_NESTING + 1)).is_err());
    }

    #[test]
    fn error_text_is_cut_between_characters_and_loses_nul() {
        let text = clean_error(&format!("\0{}", "é".repeat(MAX_ERROR_BYTES)));
        assert!(text.starts_with("?é"));
        assert_eq!(text.len(), MAX_ERROR_BYTES - 1);
    }
}
