//! Carries connections to the gateway over the link, so that a machine needs no network device.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::sync::{Notify, mpsc};
use tokio_util::task::AbortOnDropHandle;

use crate::link::Outbox;
use crate::messages::{Bytes, Flow};

/// More than the gateway takes, so that it is the one to refuse, with a reason.
const CONNECTIONS: usize = 320;
const CHUNK_BYTES: usize = 64 * 1024;

/// One side's ends of the connections. Dropping it closes them.
pub struct Tunnels {
    wire: Wire,
    open: Mutex<HashMap<u64, End>>,
}

#[derive(Clone)]
struct Wire {
    outbox: Outbox,
    send: fn(&Outbox, u64, Flow),
}

struct End {
    incoming: mpsc::Sender<Vec<u8>>,
    taken: Arc<Notify>,
    _task: AbortOnDropHandle<()>,
}

impl Tunnels {
    /// `send` puts a flow into this side's kind of message.
    pub fn new(outbox: Outbox, send: fn(&Outbox, u64, Flow)) -> Self {
        Self {
            wire: Wire { outbox, send },
            open: Mutex::default(),
        }
    }

    pub fn open(
        &self,
        connection: u64,
        stream: impl Future<Output = io::Result<TcpStream>> + Send + 'static,
    ) {
        let (wire, mut open) = (self.wire.clone(), self.open.lock());
        open.retain(|_, end| !end.incoming.is_closed());
        if open.len() >= CONNECTIONS {
            return wire.send(connection, Flow::Closed);
        }
        let (incoming, arrivals) = mpsc::channel(1);
        let taken = Arc::new(Notify::new());
        let was_taken = taken.clone();
        let task = tokio::spawn(async move {
            if let Ok(stream) = stream.await {
                let _ = wire.pump(connection, stream, arrivals, &was_taken).await;
            }
            wire.send(connection, Flow::Closed);
        });
        let end = End {
            incoming,
            taken,
            _task: AbortOnDropHandle::new(task),
        };
        open.insert(connection, end);
    }

    pub fn hear(&self, connection: u64, flow: Flow) {
        let mut open = self.open.lock();
        let Some(end) = open.get(&connection) else {
            return;
        };
        match flow {
            Flow::Data(Bytes(data)) => {
                if data.len() > CHUNK_BYTES || end.incoming.try_send(data).is_err() {
                    open.remove(&connection);
                    self.wire.send(connection, Flow::Closed);
                }
            }
            Flow::Taken => end.taken.notify_one(),
            Flow::Closed => drop(open.remove(&connection)),
        }
    }
}

impl Wire {
    fn send(&self, connection: u64, flow: Flow) {
        (self.send)(&self.outbox, connection, flow);
    }

    /// It ends with what it reads, so that a refusal arrives even if the request was not all taken.
    async fn pump(
        &self,
        connection: u64,
        mut stream: TcpStream,
        mut arrivals: mpsc::Receiver<Vec<u8>>,
        taken: &Notify,
    ) -> io::Result<()> {
        stream.set_nodelay(true)?;
        let (mut reader, mut writer) = stream.split();
        let outward = async {
            let mut chunk = vec![0; CHUNK_BYTES];
            while let count @ 1.. = reader.read(&mut chunk).await? {
                self.outbox.room().await;
                self.send(connection, Flow::Data(Bytes(chunk[..count].into())));
                taken.notified().await;
            }
            Ok(())
        };
        let inward = async {
            while let Some(data) = arrivals.recv().await {
                let _ = writer.write_all(&data).await;
                self.send(connection, Flow::Taken);
            }
            Ok(())
        };
        tokio::select! {
            ended = outward => ended,
            ended = inward => ended,
        }
    }
}
