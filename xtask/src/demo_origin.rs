//! The demo's origin, which greets every request. The gateway is its client.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::thread;

/// More than the gateway forwards.
const MAX_HEAD_BYTES: u64 = 128 * 1024;

pub fn serve(listener: TcpListener) {
    for connection in listener.incoming().flatten() {
        thread::spawn(move || greet(&connection));
    }
}

fn greet(mut connection: &TcpStream) -> io::Result<()> {
    let mut requests = BufReader::new(connection);
    loop {
        let mut head = requests.by_ref().take(MAX_HEAD_BYTES).split(b'\n');
        let Some(start) = head.next().transpose()? else {
            return Ok(());
        };
        // A request with a body is its connection's last, so there is no framing to follow.
        let mut last = false;
        for line in head {
            let line = line?.trim_ascii().to_ascii_lowercase();
            if line.is_empty() {
                break;
            }
            last |= line.starts_with(b"content-length:")
                || line.starts_with(b"transfer-encoding:")
                || line == b"connection: close";
        }

        let start = String::from_utf8_lossy(&start);
        let request = start
            .rsplit_once(' ')
            .map_or("", |(request, _version)| request);
        let body = format!("The origin got {request}\n");
        let answer = format!(
            "HTTP/1.1 200 OK\r\ncontent-type: text/plain; charset=utf-8\r\n\
             content-length: {}\r\n{}\r\n{}",
            body.len(),
            if last { "connection: close\r\n" } else { "" },
            if request.starts_with("HEAD ") {
                ""
            } else {
                &body
            },
        );
        connection.write_all(answer.as_bytes())?;
        if last {
            // Closing with the body unread would reset the connection and lose the answer.
            connection.shutdown(Shutdown::Write)?;
            return io::copy(&mut requests, &mut io::sink()).map(drop);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keeps_the_connection_until_a_request_has_a_body() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let mut client = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        thread::spawn(move || serve(listener));
        let requests = "GET /a?b HTTP/1.1\r\nhost: x\r\n\r\nHEAD /c HTTP/1.1\r\n\r\n\
                        POST /d HTTP/1.1\r\nContent-Length: 19\r\n\r\nGET /e HTTP/1.1\r\n\r\n";
        client.write_all(requests.as_bytes()).unwrap();
        let ok = "HTTP/1.1 200 OK\r\ncontent-type: text/plain; charset=utf-8\r\ncontent-length:";
        assert_eq!(
            io::read_to_string(client).unwrap(),
            format!(
                "{ok} 24\r\n\r\nThe origin got GET /a?b\n{ok} 23\r\n\r\n\
                 {ok} 23\r\nconnection: close\r\n\r\nThe origin got POST /d\n"
            )
        );
    }
}
