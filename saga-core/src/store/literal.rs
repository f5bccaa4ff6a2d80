//! Text as SQL literals, for statements that share a round trip and so cannot bind it.

pub(super) fn write_list<T>(
    sql: &mut String,
    items: impl IntoIterator<Item = T>,
    mut write: impl FnMut(&mut String, T),
) {
    for (n, item) in items.into_iter().enumerate() {
        sql.push_str(if n == 0 { "" } else { "," });
        write(sql, item);
    }
}

/// Writes an array literal, as an `E''` string: no session setting changes how those are read.
pub(super) fn write_array<T>(
    sql: &mut String,
    items: impl IntoIterator<Item = T>,
    write: impl FnMut(&mut String, T),
) {
    sql.push_str("E'{");
    write_list(sql, items, write);
    sql.push_str("}'");
}

/// Writes a text element of such a literal: escaped for the array, then for the string.
pub(super) fn write_element(sql: &mut String, text: &str) {
    sql.push('"');
    write_escaped(sql, text, |byte| match byte {
        b'"' => Some(r#"\\""#),
        b'\\' => Some(r"\\\\"),
        b'\'' => Some("''"),
        _ => None,
    });
    sql.push('"');
}

/// Writes a string literal.
pub(super) fn write_string(sql: &mut String, text: &str) {
    sql.push_str("E'");
    write_escaped(sql, text, |byte| match byte {
        b'\\' => Some(r"\\"),
        b'\'' => Some("''"),
        _ => None,
    });
    sql.push('\'');
}

fn write_escaped(sql: &mut String, text: &str, escape: impl Fn(u8) -> Option<&'static str>) {
    let mut written = 0;
    for (at, byte) in text.bytes().enumerate() {
        if let Some(escaped) = escape(byte) {
            sql.extend([&text[written..at], escaped]);
            written = at + 1;
        }
    }
    sql.push_str(&text[written..]);
}

/// A string literal.
pub(super) fn quote(text: &str) -> String {
    let mut sql = String::new();
    write_string(&mut sql, text);
    sql
}
