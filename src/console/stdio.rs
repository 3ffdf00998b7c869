//! Standard input and output for the servers that speak on them.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::FileTypeExt;

use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::UnixStream;
use tokio::net::unix::pipe;

pub type Input = Box<dyn AsyncRead + Send + Unpin>;
pub type Output = Box<dyn AsyncWrite + Send + Unpin>;

enum Stream {
    Pipe(OwnedFd),
    /// What Node gives its children.
    Socket(UnixStream),
    Other,
}

/// Pipes and sockets are polled directly: tokio's own `stdin` costs two thread hops a line.
pub fn streams() -> io::Result<(Input, Output)> {
    let input: Input = match classify(io::stdin().as_fd())? {
        Stream::Pipe(pipe) => Box::new(pipe::Receiver::from_owned_fd(pipe)?),
        Stream::Socket(socket) => Box::new(socket),
        Stream::Other => Box::new(tokio::io::stdin()),
    };
    let output: Output = match classify(io::stdout().as_fd())? {
        Stream::Pipe(pipe) => Box::new(pipe::Sender::from_owned_fd(pipe)?),
        Stream::Socket(socket) => Box::new(socket),
        Stream::Other => Box::new(tokio::io::stdout()),
    };
    Ok((input, output))
}

fn classify(descriptor: BorrowedFd<'_>) -> io::Result<Stream> {
    let file = File::from(descriptor.try_clone_to_owned()?);
    let kind = file.metadata()?.file_type();
    Ok(if kind.is_fifo() {
        Stream::Pipe(file.into())
    } else if kind.is_socket() {
        let socket = std::os::unix::net::UnixStream::from(OwnedFd::from(file));
        socket.set_nonblocking(true)?;
        Stream::Socket(UnixStream::from_std(socket)?)
    } else {
        Stream::Other
    })
}
