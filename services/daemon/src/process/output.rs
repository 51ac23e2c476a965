//! A command's output: logged line by line, in bounded memory.

use std::io::{self, PipeWriter};
use std::mem;

use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe;
use tracing::Level;

const TARGET: &str = "hostling::output";
/// A longer line is logged in pieces.
const MAX_LINE: usize = 16 * 1024;
const READ_SIZE: usize = 16 * 1024;

/// The reading end of the pipe that a command's standard output and error share, which keeps the
/// two in order.
pub struct Output {
    pipe: pipe::Receiver,
    is_open: bool,
    /// Whether lines wait for room in the log, and so the command for its pipe.
    is_paced: bool,
    buffer: Vec<u8>,
    /// How much of `buffer` has been passed on.
    passed: usize,
}

impl Output {
    pub fn pipe() -> io::Result<(Self, PipeWriter)> {
        let (reader, writer) = io::pipe()?;
        let output = Self {
            pipe: pipe::Receiver::from_owned_fd(reader.into())?,
            is_open: true,
            is_paced: tracing::enabled!(target: TARGET, Level::INFO),
            buffer: Vec::new(),
            passed: 0,
        };
        Ok((output, writer))
    }

    /// From now on the log drops the lines that it has no room for.
    pub fn stop_pacing(&mut self) {
        self.is_paced = false;
    }

    /// Passes on lines until every writer has closed the pipe. Cancel safe.
    pub async fn follow(&mut self, on_line: &mut impl FnMut(&str)) {
        loop {
            self.pass_on(self.is_paced, on_line).await;
            if !self.is_open {
                return self.flush(on_line);
            }
            // A flood of output must not keep this worker from its timers and other tasks.
            tokio::task::yield_now().await;
            self.read().await;
        }
    }

    /// Passes on what has been written so far, and waits neither for more nor for the log.
    pub async fn catch_up(&mut self, on_line: &mut impl FnMut(&str)) {
        let mut waiting = rustix::io::ioctl_fionread(&self.pipe).unwrap_or(0);
        while self.is_open && waiting > 0 {
            waiting = waiting.saturating_sub(self.read().await as u64);
        }
        self.pass_on(false, on_line).await;
        self.flush(on_line);
    }

    async fn read(&mut self) -> usize {
        self.buffer.drain(..mem::take(&mut self.passed));
        self.buffer.reserve(READ_SIZE);
        let count = self.pipe.read_buf(&mut self.buffer).await.unwrap_or(0);
        self.is_open = count > 0;
        count
    }

    /// Passes on the complete lines in the buffer.
    async fn pass_on(&mut self, is_paced: bool, on_line: &mut impl FnMut(&str)) {
        while let Some((line, rest)) = split_line(&self.buffer[self.passed..]) {
            if is_paced {
                hostling::logging::ready().await;
            }
            emit(line, on_line);
            self.passed = self.buffer.len() - rest.len();
        }
    }

    /// Passes on a last line that has no end.
    fn flush(&mut self, on_line: &mut impl FnMut(&str)) {
        if self.passed < self.buffer.len() {
            emit(&self.buffer[self.passed..], on_line);
            self.passed = self.buffer.len();
        }
    }
}

/// The span of the run or service names it.
pub fn log_line(line: &str) {
    tracing::info!(target: TARGET, "{line}");
}

fn emit(line: &[u8], on_line: &mut impl FnMut(&str)) {
    let line = line.strip_suffix(b"\r").unwrap_or(line);
    on_line(&String::from_utf8_lossy(line));
}

/// The first complete line of `bytes`, and what follows it.
fn split_line(bytes: &[u8]) -> Option<(&[u8], &[u8])> {
    let window = &bytes[..bytes.len().min(MAX_LINE + 1)];
    if let Some(end) = memchr::memchr(b'\n', window) {
        return Some((&bytes[..end], &bytes[end + 1..]));
    }
    if bytes.len() <= MAX_LINE {
        return None;
    }
    let starts_character = |at: &usize| bytes[*at] & 0b1100_0000 != 0b1000_0000;
    let cut = (MAX_LINE - 3..=MAX_LINE).rev().find(starts_character);
    Some(bytes.split_at(cut.unwrap_or(MAX_LINE)))
}
