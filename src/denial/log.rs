//! Denials from a stream of unified-log output, in any of its styles or a mix of them.

use std::io::{self, ErrorKind, Read};
use std::ops::Range;

use super::record::{LogEvent, LogRecord, is_log_line};
use super::{Denial, LogStats};

/// The most of a log that is held at once, and so the longest record that can be read.
const WINDOW: usize = 256 << 10;
/// Reading resumes on the second line of a damaged object, since whole events may follow a cut.
/// Nested unclosed objects would make that quadratic, so each byte pays for this many re-reads.
const REREADS_PER_BYTE: usize = 8;
const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

/// The kernel's denials in a log, in order. A JSON event is yielded as soon as it has arrived.
pub struct Log<R> {
    source: R,
    window: Box<[u8]>,
    unread: Range<usize>,
    ended: bool,
    /// How many more bytes of damaged objects may be read again.
    reread_budget: usize,
    stats: LogStats,
}

impl<R: Read> Log<R> {
    /// `source` needs no buffer of its own.
    pub fn new(source: R) -> Log<R> {
        Log {
            source,
            window: vec![0; WINDOW].into(),
            unread: 0..0,
            ended: false,
            reread_budget: 0,
            stats: LogStats::default(),
        }
    }

    /// What has been read so far, besides the denials.
    pub fn stats(&self) -> &LogStats {
        &self.stats
    }

    fn next_denial(&mut self) -> io::Result<Option<Denial>> {
        loop {
            let (record, tag_may_follow) = match self.skip_separators()? {
                None => return Ok(None),
                Some(b'{') => (self.event()?, false),
                Some(_) => self.text()?,
            };
            self.stats.count(&record);
            if let LogRecord::Denial(mut denial) = record {
                if tag_may_follow {
                    denial.tag = self.tag()?;
                }
                return Ok(Some(denial));
            }
        }
    }

    /// Skips blank space and an array's punctuation, and returns the byte after them.
    fn skip_separators(&mut self) -> io::Result<Option<u8>> {
        loop {
            match self.unread() {
                [b' ' | b'\t' | b'\r' | b'\n' | b'[' | b',' | b']', ..] => self.unread.start += 1,
                rest if rest.starts_with(BYTE_ORDER_MARK) => self.unread.start += 3,
                rest if !BYTE_ORDER_MARK.starts_with(rest) || self.ended => {
                    return Ok(rest.first().copied());
                }
                _ => drop(self.fill()?),
            }
        }
    }

    /// Reads one JSON object, on however many lines.
    fn event(&mut self) -> io::Result<LogRecord> {
        loop {
            let mut events = serde_json::Deserializer::from_slice(self.unread()).into_iter();
            let error = match events.next() {
                Some(Ok::<LogEvent, _>(event)) => {
                    self.unread.start += events.byte_offset();
                    return Ok(LogRecord::from_event(&event));
                }
                Some(Err(error)) => error,
                None => unreachable!("the unread text starts with a brace"),
            };
            if error.is_eof() && self.fill()? {
                continue;
            }
            let too_long = error.is_eof() && !self.ended;
            self.skip_damaged(&error)?;
            return Ok(if too_long {
                LogRecord::Oversized
            } else {
                LogRecord::Damaged
            });
        }
    }

    /// Skips the first line of an object that failed to parse or, once the budget for reading
    /// again is spent, every line before that of the error.
    fn skip_damaged(&mut self, error: &serde_json::Error) -> io::Result<()> {
        let line_ends = memchr::memchr_iter(b'\n', self.unread());
        let Some(last_end) = line_ends.take(error.line().saturating_sub(1)).last() else {
            return self.skip_line();
        };
        match self.reread_budget.checked_sub(last_end + error.column()) {
            Some(left) => self.reread_budget = left,
            None => self.unread.start += last_end,
        }
        self.skip_line()
    }

    /// Reads one line of text, and says whether it has the log's columns.
    fn text(&mut self) -> io::Result<(LogRecord, bool)> {
        let read = match self.peek_line()? {
            Some(line) => (LogRecord::from_line(&line), is_log_line(&line)),
            None => (LogRecord::Oversized, false),
        };
        self.skip_line()?;
        Ok(read)
    }

    /// Takes the next line as a tag, unless it is a record in its own right.
    fn tag(&mut self) -> io::Result<Option<String>> {
        let is_tag = |line: &String| {
            !line.is_empty()
                && !line.starts_with(['{', '['])
                && matches!(LogRecord::from_line(line), LogRecord::Foreign)
        };
        let tag = self.peek_line()?.filter(is_tag);
        if tag.is_some() {
            self.skip_line()?;
        }
        Ok(tag)
    }

    /// The next line, unless it is longer than the window.
    fn peek_line(&mut self) -> io::Result<Option<String>> {
        let length = loop {
            match memchr::memchr(b'\n', self.unread()) {
                Some(length) => break length,
                None if self.fill()? => {}
                None if self.ended => break self.unread.len(),
                None => return Ok(None),
            }
        };
        let line = self.unread()[..length].trim_ascii_end();
        Ok(Some(String::from_utf8_lossy(line).into_owned()))
    }

    fn skip_line(&mut self) -> io::Result<()> {
        loop {
            if let Some(length) = memchr::memchr(b'\n', self.unread()) {
                self.unread.start += length + 1;
                return Ok(());
            }
            self.unread = 0..0;
            if !self.fill()? {
                return Ok(());
            }
        }
    }

    fn unread(&self) -> &[u8] {
        &self.window[self.unread.clone()]
    }

    /// Reads more, and says whether there was more and room for it.
    fn fill(&mut self) -> io::Result<bool> {
        self.window.copy_within(self.unread.clone(), 0);
        self.unread = 0..self.unread.len();
        while !self.ended && self.unread.end < WINDOW {
            match self.source.read(&mut self.window[self.unread.end..]) {
                Ok(0) => self.ended = true,
                Ok(length) => {
                    self.unread.end += length;
                    self.reread_budget =
                        (self.reread_budget).saturating_add(length * REREADS_PER_BYTE);
                    return Ok(true);
                }
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
        Ok(false)
    }
}

impl<R: Read> Iterator for Log<R> {
    type Item = io::Result<Denial>;

    fn next(&mut self) -> Option<io::Result<Denial>> {
        self.next_denial().transpose()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    struct ByteByByte<'a>(&'a [u8]);

    impl Read for ByteByByte<'_> {
        fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
            self.0.read(&mut buffer[..1])
        }
    }

    #[test]
    fn unclosed_objects_are_not_read_again_for_each_line() {
        let text = "{\"a\":[\n".repeat(100_000) + "Sandbox: ls(2) deny(1) file-read-data /a";
        let mut log = Log::new(text.as_bytes());
        assert_eq!(log.by_ref().flatten().count(), 1);
        let count = |gap: &String| gap.rsplit(' ').next().unwrap().parse::<usize>().unwrap();
        let attempts: usize = log.stats().gaps().iter().map(count).sum();
        assert!((1..100).contains(&attempts), "{attempts}");
    }

    #[test]
    fn how_the_bytes_arrive_makes_no_difference() {
        let text = "\u{feff}[{\n\"eventMessage\": \"\\u00e9(1) deny x\", \"processID\": 12}]\n\
            {\"cut\n00:00:00.0 Sandbox: é(2) deny(1) file-read-data /é\r\ntag";
        let mut whole = Log::new(text.as_bytes());
        let mut trickle = Log::new(ByteByByte(text.as_bytes()));
        let denials: Vec<_> = whole.by_ref().flatten().collect();

        assert_eq!(denials[0].tag.as_deref(), Some("tag"));
        assert_eq!(trickle.by_ref().flatten().collect::<Vec<_>>(), denials);
        assert_eq!(trickle.stats(), whole.stats());
    }
}
