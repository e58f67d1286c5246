use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream, tcp},
    sync::watch,
    task::JoinSet,
};

/// A loopback proxy that can cut and stall its connections.
pub struct Proxy {
    /// The server's URL, through the proxy.
    pub url: String,
    state: watch::Sender<Conditions>,
    _task: JoinSet<()>,
}

#[derive(Clone, Copy, Default)]
struct Conditions {
    down: bool,
    stalled: bool,
    /// Connections from before the last cut are closed, and those from before the last silence never pass a byte.
    cuts: u64,
    silences: u64,
    diversion: Option<Diversion>,
    delay: std::time::Duration,
}

#[derive(Clone, Copy)]
struct Diversion {
    port: u16,
    one_in: u64,
}

impl Proxy {
    pub async fn to(url: &str) -> Self {
        let (mut url, listener) = (url::Url::parse(url).unwrap(), TcpListener::bind("127.0.0.1:0").await.unwrap());
        let target = format!("{}:{}", url.host_str().unwrap(), url.port().unwrap());
        url.set_host(Some("127.0.0.1")).unwrap();
        url.set_port(Some(listener.local_addr().unwrap().port())).unwrap();
        let ((state, watched), mut task) = (watch::channel(Conditions::default()), JoinSet::new());
        task.spawn(async move {
            for count in 0.. {
                let Ok((client, _)) = listener.accept().await else { return };
                let diversion = watched.borrow().diversion.filter(|diversion| count % diversion.one_in == 0);
                let target = diversion.map_or(target.clone(), |diversion| format!("127.0.0.1:{}", diversion.port));
                if !watched.borrow().down {
                    tokio::spawn(serve(client, target, watched.clone()));
                }
            }
        });
        Self { url: url.into(), state, _task: task }
    }

    /// Sends one in so many new connections to another server on loopback.
    pub fn divert(&self, url: &str, one_in: u64) {
        let port = url::Url::parse(url).unwrap().port().unwrap();
        self.state.send_modify(|state| state.diversion = Some(Diversion { port, one_in }));
    }

    /// Holds up each read of either direction for this long. Reads do not overlap, so it limits the bandwidth too.
    pub fn delay(&self, delay: std::time::Duration) {
        self.state.send_modify(|state| state.delay = delay);
    }

    /// Closes every connection.
    pub fn cut(&self) {
        self.state.send_modify(|state| state.cuts += 1);
    }

    /// Closes every connection, and each new one, until `restore`.
    pub fn take_down(&self) {
        self.state.send_modify(|state| (state.down, state.cuts) = (true, state.cuts + 1));
    }

    /// Passes nothing until `restore`.
    pub fn stall(&self) {
        self.state.send_modify(|state| state.stalled = true);
    }

    /// Passes nothing on today's connections, ever again, and does not close them. New ones work.
    pub fn silence(&self) {
        self.state.send_modify(|state| state.silences += 1);
    }

    pub fn restore(&self) {
        self.state.send_modify(|state| (state.down, state.stalled) = (false, false));
    }
}

async fn serve(mut client: TcpStream, target: String, mut state: watch::Receiver<Conditions>) -> std::io::Result<()> {
    let born = *state.borrow();
    let mut server = TcpStream::connect(target).await?;
    client.set_nodelay(true).and(server.set_nodelay(true))?;
    let ((from_client, to_client), (from_server, to_server)) = (client.split(), server.split());
    tokio::select! {
        end = pass(from_client, to_server, state.clone(), born) => end,
        end = pass(from_server, to_client, state.clone(), born) => end,
        _ = state.wait_for(|state| state.cuts != born.cuts) => Ok(()),
    }
}

async fn pass(
    mut from: tcp::ReadHalf<'_>,
    mut to: tcp::WriteHalf<'_>,
    mut state: watch::Receiver<Conditions>,
    born: Conditions,
) -> std::io::Result<()> {
    let mut buffer = vec![0; 64 << 10];
    loop {
        let length = from.read(&mut buffer).await?;
        let is_open = state.wait_for(|state| !state.stalled && state.silences == born.silences).await.is_ok();
        if length == 0 || !is_open {
            return Ok(());
        }
        let delay = state.borrow().delay;
        if !delay.is_zero() {
            tokio::time::sleep(delay).await;
        }
        to.write_all(&buffer[..length]).await?;
    }
}
