//! Framing for sockets, FIFOs and pipes: a length, then the message.

use std::io::{self, Read, Write};

use serde::Serialize;
use serde::de::DeserializeOwned;

/// The largest message between a client and the daemon.
pub const MESSAGE_LIMIT: usize = 8 << 20;

/// The bytes of one framed message.
pub fn encode<T: Serialize>(message: &T) -> io::Result<Vec<u8>> {
    let mut frame = postcard::to_extend(message, vec![0; 4]).map_err(io::Error::other)?;
    let length = u32::try_from(frame.len() - 4).map_err(io::Error::other)?;
    frame[..4].copy_from_slice(&length.to_le_bytes());
    Ok(frame)
}

/// Writes one message.
pub fn send<T: Serialize>(writer: &mut (impl Write + ?Sized), message: &T) -> io::Result<()> {
    writer.write_all(&encode(message)?)
}

/// Reads one message of at most [`MESSAGE_LIMIT`] bytes.
pub fn receive<T: DeserializeOwned>(reader: &mut (impl Read + ?Sized)) -> io::Result<T> {
    receive_up_to(reader, MESSAGE_LIMIT)
}

/// Reads one message of at most `limit` bytes.
pub fn receive_up_to<T: DeserializeOwned>(
    reader: &mut (impl Read + ?Sized),
    limit: usize,
) -> io::Result<T> {
    let invalid = |cause: String| io::Error::new(io::ErrorKind::InvalidData, cause);
    let mut header = [0; 4];
    reader.read_exact(&mut header)?;
    let length = u32::from_le_bytes(header) as usize;
    if length > limit {
        return Err(invalid(format!("a message of {length} bytes is over the limit of {limit}")));
    }
    let mut body = vec![0; length];
    reader.read_exact(&mut body)?;
    postcard::from_bytes(&body).map_err(|cause| invalid(format!("malformed message: {cause}")))
}
