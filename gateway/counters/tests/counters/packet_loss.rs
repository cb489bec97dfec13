use std::fs::File;
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream, UdpSocket};
use std::os::fd::AsFd;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use gateway_counters::PacketLoss;

use crate::support::ebpf;

const PATIENCE: Duration = Duration::from_secs(30);

fn packet_loss() -> Option<Arc<PacketLoss>> {
    Some(ebpf(1)?.packet_loss().unwrap())
}

fn tcp_pair() -> (TcpStream, TcpStream) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let receiver = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    receiver.set_read_timeout(Some(PATIENCE)).unwrap();
    (listener.accept().unwrap().0, receiver)
}

fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + PATIENCE;
    while !holds() {
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        thread::yield_now();
    }
}

#[test]
fn tcp_retransmits_what_was_dropped_and_other_sockets_lose_nothing() {
    let Some(loss) = packet_loss() else { return };
    let (mut sender, mut receiver) = tcp_pair();
    let (mut other_sender, mut other_receiver) = tcp_pair();
    loss.arm(receiver.as_fd(), 1_000_000).unwrap();
    loss.arm(other_receiver.as_fd(), 0).unwrap();
    let mut text = [0; 5];

    sender.write_all(b"hello").unwrap();
    wait_until("a retransmission is dropped too", || {
        loss.dropped(receiver.as_fd()) >= 2
    });
    receiver.set_nonblocking(true).unwrap();
    assert_eq!(
        receiver.read(&mut text).unwrap_err().kind(),
        std::io::ErrorKind::WouldBlock
    );
    receiver.set_nonblocking(false).unwrap();

    other_sender.write_all(b"other").unwrap();
    other_receiver.read_exact(&mut text).unwrap();
    assert_eq!(
        (&text, loss.disarm(other_receiver.as_fd()).unwrap()),
        (b"other", 0)
    );

    thread::scope(|scope| {
        scope.spawn(|| assert!(loss.disarm(receiver.as_fd()).unwrap() >= 2));
    });
    receiver.read_exact(&mut text).unwrap();
    assert_eq!((&text, loss.dropped(receiver.as_fd())), (b"hello", 0));
}

#[test]
fn the_share_asked_for_is_dropped_and_each_drop_is_counted() {
    let Some(loss) = packet_loss() else { return };
    let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
    socket.connect(socket.local_addr().unwrap()).unwrap();
    socket.set_nonblocking(true).unwrap();
    // The bounds are over six standard deviations out.
    for (per_million, expected) in [(300_000, 2_700..3_300), (10_000, 35..170), (0, 0..1)] {
        loss.arm(socket.as_fd(), per_million).unwrap();
        let mut received = 0;
        for sent in 1..=10_000 {
            socket.send(b"whole").unwrap();
            wait_until("the packet arrives or is counted", || {
                received += u64::from(socket.recv(&mut [0; 16]).is_ok_and(|len| len == 5));
                received + loss.dropped(socket.as_fd()) == sent
            });
        }
        let dropped = loss.disarm(socket.as_fd()).unwrap();
        assert_eq!(dropped + received, 10_000);
        assert!(
            expected.contains(&dropped),
            "{dropped} at {per_million} per million"
        );
    }
}

#[test]
fn misuse_is_an_error() {
    let Some(loss) = packet_loss() else { return };
    let (_sender, unarmed) = tcp_pair();
    assert_eq!(
        loss.disarm(unarmed.as_fd()).unwrap_err().raw_os_error(),
        Some(libc::ENOENT)
    );
    let file = File::open("/dev/null").unwrap();
    assert_eq!(
        loss.arm(file.as_fd(), 1).unwrap_err().raw_os_error(),
        Some(libc::ENOTSOCK)
    );
}
