//! Jupyter's messages, over its sockets in the current folder.

use std::io;
use std::path::Path;
use std::time::{Duration, SystemTime};

use hmac::{Hmac, KeyInit, Mac};
use rustix::rand::{GetRandomFlags, getrandom};
use serde_json::{Value, json};
use sha2::Sha256;
use zeromq::{
    DealerSocket, Socket, SocketOptions, SocketRecv, SocketSend, SubSocket, ZmqMessage, ZmqResult,
};

use crate::ports::PORTS;

/// What the names of the sockets start with.
pub const SOCKETS: &str = "socket";
const DELIMITER: &[u8] = b"<IDS|MSG>";
const IDENTITY: &str = "cellkeep";
const LOOK_EVERY: Duration = Duration::from_millis(5);

/// Each has its port for a value. The heartbeat is not used, since a death shows as an exit.
#[derive(Clone, Copy)]
pub enum Channel {
    Shell = 1,
    Broadcast = 2,
    Input = 3,
    Control = 4,
    Heartbeat = 5,
}

/// Untrusted. A part that is not JSON is null.
pub struct Message {
    pub header: Value,
    pub parent: Value,
    pub content: Value,
}

impl Message {
    pub fn kind(&self) -> &str {
        self.header["msg_type"].as_str().unwrap_or_default()
    }

    pub fn answers(&self, request: &str) -> bool {
        self.parent["msg_id"] == request
    }

    /// The signature is not checked: whoever can reach the sockets can read the key too.
    fn read(frames: &ZmqMessage) -> Self {
        let parts = frames.iter().skip_while(|frame| *frame != DELIMITER);
        let part = |index| {
            let text = String::from_utf8_lossy(parts.clone().nth(index)?);
            serde_json::from_str(&text).ok()
        };
        let [header, parent, content] = [2, 3, 5].map(|it| part(it).unwrap_or_default());
        Self {
            header,
            parent,
            content,
        }
    }
}

pub struct Client {
    key: String,
    sent: u64,
    shell: DealerSocket,
    broadcast: SubSocket,
    input: DealerSocket,
    control: DealerSocket,
}

impl Client {
    pub fn new() -> io::Result<Self> {
        let mut secret = [0; 16];
        getrandom(&mut secret, GetRandomFlags::empty())?;
        // A kernel sends its requests for input to the identity that asked it to run.
        let dealer = || {
            let mut options = SocketOptions::default();
            options.peer_identity(IDENTITY.parse().map_err(io::Error::other)?);
            io::Result::Ok(DealerSocket::with_options(options))
        };
        Ok(Self {
            key: hex(&secret),
            sent: 0,
            shell: dealer()?,
            broadcast: SubSocket::new(),
            input: dealer()?,
            control: dealer()?,
        })
    }

    pub fn connection_file(&self, name: &str, transport: &str, address: &str) -> String {
        let fields = json!({
            "kernel_name": name,
            "transport": transport,
            "ip": address,
            "shell_port": Channel::Shell as u16,
            "iopub_port": Channel::Broadcast as u16,
            "stdin_port": Channel::Input as u16,
            "control_port": Channel::Control as u16,
            "hb_port": Channel::Heartbeat as u16,
            "signature_scheme": "hmac-sha256",
            "key": self.key,
        });
        format!("{fields}\n")
    }

    /// Waits until the kernel has made its sockets.
    pub async fn connect(&mut self) -> ZmqResult<()> {
        let used = { PORTS }.filter(|port| *port != Channel::Heartbeat as u16);
        for path in used.map(|port| format!("{SOCKETS}-{port}")) {
            while !Path::new(&path).exists() {
                tokio::time::sleep(LOOK_EVERY).await;
            }
        }
        let address = |channel: Channel| format!("ipc://{SOCKETS}-{}", channel as u16);
        self.broadcast.subscribe("").await?;
        self.broadcast.connect(&address(Channel::Broadcast)).await?;
        self.input.connect(&address(Channel::Input)).await?;
        self.control.connect(&address(Channel::Control)).await?;
        self.shell.connect(&address(Channel::Shell)).await
    }

    /// Returns the message's id. A kernel that cannot be reached shows in [`Self::receive`].
    pub async fn request(&mut self, channel: Channel, kind: &str, content: Value) -> String {
        self.send(channel, kind, &json!({}), content).await
    }

    pub async fn answer_input(&mut self, request: &Message, line: &str) {
        let content = json!({ "status": "ok", "value": line });
        (self.send(Channel::Input, "input_reply", &request.header, content)).await;
    }

    async fn send(
        &mut self,
        channel: Channel,
        kind: &str,
        parent: &Value,
        content: Value,
    ) -> String {
        self.sent += 1;
        let id = format!("{IDENTITY}-{}", self.sent);
        let header = json!({
            "msg_id": id,
            "msg_type": kind,
            "session": IDENTITY,
            "username": IDENTITY,
            "date": humantime::format_rfc3339_micros(SystemTime::now()).to_string(),
            "version": "5.3",
        });
        let parts = [&header, parent, &json!({}), &content].map(Value::to_string);
        let mut signature =
            Hmac::<Sha256>::new_from_slice(self.key.as_bytes()).expect("a key has any length");
        parts.iter().for_each(|it| signature.update(it.as_bytes()));
        let mut frames = ZmqMessage::from(DELIMITER.to_vec());
        frames.push_back(hex(&signature.finalize().into_bytes()).into());
        parts.into_iter().for_each(|it| frames.push_back(it.into()));
        let socket = match channel {
            Channel::Input => &mut self.input,
            Channel::Control => &mut self.control,
            _ => &mut self.shell,
        };
        let _ = socket.send(frames).await;
        id
    }

    /// From any channel. Cancelling this loses nothing.
    pub async fn receive(&mut self) -> ZmqResult<Message> {
        let frames = tokio::select! {
            // So a prompt comes after what was printed before it.
            biased;
            frames = self.broadcast.recv() => frames,
            frames = self.shell.recv() => frames,
            frames = self.input.recv() => frames,
            frames = self.control.recv() => frames,
        };
        frames.map(|frames| Message::read(&frames))
    }
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}
