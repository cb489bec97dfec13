//! The origin of every pair. The last segment of a path says what it is to do.

use std::{io, thread};

use gateway_testkit::*;

pub const FILE_SIZE: usize = 20_000;
pub const EVENTS: [&str; 4] = [
    "data: 1\n\n",
    ": keep-alive\n\n",
    "data: 2\n\n",
    "data: 3\n\n",
];

pub fn start(protocol: Protocol, authority: &Authority) -> Service {
    let tls = Some(authority.server(&authority.issue_for_loopback(), false));
    Service::start(
        ServiceOptions {
            protocol,
            tls,
            max_streams: None,
        },
        answer,
    )
}

fn answer(mut request: Incoming, responder: Responder) -> io::Result<()> {
    let target = request.head.target().to_owned();
    match target.rsplit('/').next().unwrap() {
        "file" => responder.reply(200, noise(FILE_SIZE)),
        "echo" => {
            let body = responder.head(200, &["trailer: x-echoed"]);
            while let Some(piece) = request.next_piece()? {
                body.send(piece)?;
            }
            match &request.head.trailers[..] {
                [(name, value)] => body.finish(&[&format!("x-echoed: {name}={value}")]),
                _ => body.finish(&[]),
            }
        }
        "events" => {
            let body = responder.head(200, &["content-type: text/event-stream"]);
            EVENTS.into_iter().try_for_each(|event| body.send(event))?;
            // A close looks like a half-close until something is written.
            loop {
                thread::sleep(ms(10));
                body.send(EVENTS[1])?;
            }
        }
        // Gives up once the client has shown, by sending something, that it has the head.
        "broken" => {
            let _unfinished = responder.head(200, &[]);
            request.next_piece().map(drop)
        }
        _ => responder.reply(201, "made"),
    }
}
