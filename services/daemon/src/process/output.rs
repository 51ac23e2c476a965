//! A command's output: logged line by line, in bounded memory.

use std::io::{self, PipeWriter};

use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe;

/// A longer line is logged in pieces.
const MAX_LINE: usize = 16 * 1024;
const READ_SIZE: usize = 16 * 1024;

/// The reading end of the pipe that a command's standard output and error share, which keeps the
/// two in order.
pub struct Output {
    pipe: pipe::Receiver,
    is_open: bool,
    /// What has been read of the line that is not yet complete.
    unfinished: Vec<u8>,
}

impl Output {
    pub fn pipe() -> io::Result<(Self, PipeWriter)> {
        let (reader, writer) = io::pipe()?;
        let output = Self {
            pipe: pipe::Receiver::from_owned_fd(reader.into())?,
            is_open: true,
            unfinished: Vec::new(),
        };
        Ok((output, writer))
    }

    /// Passes on lines until every writer has closed the pipe. Cancel safe.
    pub async fn follow(&mut self, on_line: &mut impl FnMut(&str)) {
        while self.is_open {
            self.read(on_line).await;
            // A flood of output must not keep this worker from its timers and other tasks.
            tokio::task::yield_now().await;
        }
    }

    /// Passes on what has been written so far, without waiting for more.
    pub async fn catch_up(&mut self, on_line: &mut impl FnMut(&str)) {
        let mut waiting = rustix::io::ioctl_fionread(&self.pipe).unwrap_or(0);
        while self.is_open && waiting > 0 {
            waiting = waiting.saturating_sub(self.read(on_line).await as u64);
        }
        self.flush(on_line);
    }

    async fn read(&mut self, on_line: &mut impl FnMut(&str)) -> usize {
        self.unfinished.reserve(READ_SIZE);
        let count = self.pipe.read_buf(&mut self.unfinished).await.unwrap_or(0);
        let mut rest = self.unfinished.as_slice();
        while let Some((line, after)) = split_line(rest) {
            emit(line, on_line);
            rest = after;
        }
        self.unfinished.drain(..self.unfinished.len() - rest.len());
        if count == 0 {
            self.is_open = false;
            self.flush(on_line);
        }
        count
    }

    fn flush(&mut self, on_line: &mut impl FnMut(&str)) {
        if !self.unfinished.is_empty() {
            emit(&std::mem::take(&mut self.unfinished), on_line);
        }
    }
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
