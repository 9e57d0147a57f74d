//! Passes TCP connections on to an engine, as a slow network or a picky gateway would.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::mpsc;
use std::thread::{sleep, spawn};
use std::time::{Duration, Instant};

/// Starts a relay to the server at `url`, and returns the relay's URL. It lasts as long as the process.
///
/// Each call takes `delay` longer. A connection is cut when the client sends the text `refused`.
pub fn start(url: &str, delay: Duration, refused: Option<&'static str>) -> String {
    let (listener, behind) = (TcpListener::bind("127.0.0.1:0").unwrap(), url.replace("http://", ""));
    let own = format!("http://{}", listener.local_addr().unwrap());
    spawn(move || {
        for client in listener.incoming().flatten() {
            let server = TcpStream::connect(&behind).unwrap();
            pass_on(client.try_clone().unwrap(), server.try_clone().unwrap(), delay / 2, refused);
            pass_on(server, client, delay / 2, None);
        }
    });
    own
}

fn pass_on(mut from: TcpStream, mut to: TcpStream, delay: Duration, refused: Option<&'static str>) {
    let (sender, pieces) = mpsc::channel::<(Instant, Vec<u8>)>();
    to.set_nodelay(true).unwrap();
    spawn(move || {
        let mut buffer = vec![0; 1 << 16];
        while let Ok(size @ 1..) = from.read(&mut buffer) {
            let is_refused = refused.is_some_and(|text| String::from_utf8_lossy(&buffer[..size]).contains(text));
            if is_refused || sender.send((Instant::now() + delay, buffer[..size].to_vec())).is_err() {
                break;
            }
        }
    });
    spawn(move || {
        _ = pieces.iter().try_for_each(|(due, piece)| {
            sleep(due.saturating_duration_since(Instant::now()));
            to.write_all(&piece)
        });
        _ = to.shutdown(Shutdown::Both);
    });
}
