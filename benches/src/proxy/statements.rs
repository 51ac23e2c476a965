//! Counting the statements in what a client sends to PostgreSQL.

/// The high half of the code of a request for TLS, for GSS or to cancel, which precede the start-up.
const SPECIAL_REQUEST: [u8; 2] = 1234_u16.to_be_bytes();

/// Counts each `Execute` message, and each statement of a simple query.
#[derive(Default)]
pub struct StatementCounter {
    /// The start of a message whose end has not arrived.
    partial: Vec<u8>,
    /// Messages have a type byte only after the start-up message.
    has_started: bool,
}

impl StatementCounter {
    /// How many statements this chunk completes.
    pub fn feed(&mut self, chunk: &[u8]) -> usize {
        self.partial.extend_from_slice(chunk);
        let (mut rest, mut statements) = (&self.partial[..], 0);
        while let Some(body) = body(rest, self.has_started) {
            let header = if self.has_started { 5 } else { 4 };
            match rest[0] {
                _ if !self.has_started => self.has_started = !body.starts_with(&SPECIAL_REQUEST),
                b'E' => statements += 1,
                b'Q' => statements += statements_in(body),
                _ => {}
            }
            rest = &rest[header + body.len()..];
        }
        self.partial.drain(..self.partial.len() - rest.len());
        statements
    }
}

/// The body of the first message, if all of it is there.
fn body(bytes: &[u8], has_type: bool) -> Option<&[u8]> {
    let message = bytes.get(usize::from(has_type)..)?;
    message.get(4..u32::from_be_bytes(*message.first_chunk()?) as usize)
}

/// It knows quoted strings, but not comments or dollar quotes, which only migrations use.
fn statements_in(query: &[u8]) -> usize {
    let mut is_quoted = false;
    let statements = query.split(|&byte| {
        is_quoted ^= byte == b'\'';
        byte == b';' && !is_quoted
    });
    statements
        .filter(|statement| statement.iter().any(u8::is_ascii_alphabetic))
        .count()
}
