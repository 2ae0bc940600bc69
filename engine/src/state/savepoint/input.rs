//! The primitives of Java's `DataInput`, over a stream.

use std::io::{self, BufReader, ErrorKind, Read};

/// Why `_metadata` could not be read.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// It does not begin as such a file does.
    #[error("it is not the _metadata of a savepoint or checkpoint")]
    Foreign,
    /// Its format is older or newer than those we know.
    #[error("its format has the version {0}, and only 3 to 6 are known")]
    Version(u32),
    /// It has a part whose length we can't tell.
    #[error("it holds {0} of the unknown kind {1}, as the changelog backend writes them")]
    UnknownHandle(&'static str, u8),
    /// It breaks its format.
    #[error("it is damaged: {0}")]
    Damaged(&'static str),
    /// It names more than any job has.
    #[error("it names too many operators and states")]
    TooLarge,
    /// The stream failed.
    #[error(transparent)]
    Io(io::Error),
}

const ENDS_EARLY: Error = Error::Damaged("it ends early");

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        if error.kind() == ErrorKind::UnexpectedEof {
            ENDS_EARLY
        } else {
            Self::Io(error)
        }
    }
}

pub(super) type Result<T> = std::result::Result<T, Error>;

pub(super) struct Input<R>(BufReader<R>);

impl<R: Read> Input<R> {
    pub fn new(stream: R) -> Self {
        Self(BufReader::with_capacity(1 << 16, stream))
    }

    pub fn array<const N: usize>(&mut self) -> Result<[u8; N]> {
        let mut bytes = [0; N];
        self.0.read_exact(&mut bytes)?;
        Ok(bytes)
    }

    pub fn byte(&mut self) -> Result<u8> {
        self.array().map(u8::from_be_bytes)
    }

    pub fn int(&mut self) -> Result<i32> {
        self.array().map(i32::from_be_bytes)
    }

    /// An `int` that can't be negative.
    pub fn count(&mut self) -> Result<u32> {
        u32::try_from(self.int()?).map_err(|_| Error::Damaged("a count is negative"))
    }

    /// A `long`. A negative one stands for "unknown", and reads as 0.
    pub fn size(&mut self) -> Result<u64> {
        let size = self.array().map(i64::from_be_bytes)?;
        Ok(u64::try_from(size).unwrap_or_default())
    }

    /// The caller bounds `length`.
    pub fn bytes(&mut self, length: u64) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.0.by_ref().take(length).read_to_end(&mut bytes)?;
        if (bytes.len() as u64) < length {
            return Err(ENDS_EARLY);
        }
        Ok(bytes)
    }

    pub fn skip(&mut self, length: u64) -> Result<()> {
        let skipped = io::copy(&mut self.0.by_ref().take(length), &mut io::sink())?;
        if skipped < length {
            return Err(ENDS_EARLY);
        }
        Ok(())
    }

    /// Skips an array of bytes, with its length.
    pub fn skip_bytes(&mut self) -> Result<()> {
        let length = self.count()?;
        self.skip(length.into())
    }

    pub fn text(&mut self) -> Result<String> {
        let length = self.array().map(u16::from_be_bytes)?;
        Ok(decode(&self.bytes(length.into())?))
    }
}

/// Decodes Java's modified UTF-8, which spells out UTF-16 units.
pub(super) fn decode(bytes: &[u8]) -> String {
    if let Ok(text) = std::str::from_utf8(bytes) {
        return text.to_owned();
    }
    let mut units: Vec<u16> = Vec::new();
    for &byte in bytes {
        match (byte, units.last_mut()) {
            (0x80..=0xbf, Some(unit)) => *unit = *unit << 6 | u16::from(byte & 0x3f),
            (0xc0..=0xdf, _) => units.push((byte & 0x1f).into()),
            (0xe0.., _) => units.push((byte & 0x0f).into()),
            _ => units.push(byte.into()),
        }
    }
    String::from_utf16_lossy(&units)
}
