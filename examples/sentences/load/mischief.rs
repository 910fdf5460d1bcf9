//! Requests that are malformed or abandoned.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;

use crate::server::{Client, PATIENCE, Server, question};

/// Sends one bad request, and checks that it is refused for the right reason.
pub fn misbehave(server: &Server, client: &Client, random: &mut fastrand::Rng) {
    let refused = |(status, body): (u16, String), expected, cause: &str| {
        assert!(status == expected && body.contains(cause), "not {expected}: {status} {body}");
    };
    match random.u8(..9) {
        0 => refused(client.post("/embed", r#"{"text": "cut sh"#), 400, "EOF"),
        1 => refused(client.post("/embed", b"{\"text\": \"\xff\"}"), 400, "unicode"),
        2 => refused(client.post("/embed", r#"{"text": 7}"#), 422, "expected a string"),
        3 => refused(client.post("/embed", r#"{"txet": "a"}"#), 422, "unknown field"),
        4 => refused(client.post("/embed", question(&"a ".repeat(255))), 422, "257 tokens"),
        // The service closes this connection, so it has one of its own.
        5 => refused(server.client().post("/embed", question(&" ".repeat(17 << 10))), 413, "limit"),
        6 => {
            let reply = BufReader::new(send(server, "this is no HTTP\r\n\r\n")).lines().next();
            assert_eq!(reply.unwrap().unwrap(), "HTTP/1.1 400 Bad Request");
        }
        7 => abandon(server, 0),
        _ => abandon(server, 100),
    }
}

/// Hangs up on a request whose body lacks so many bytes.
fn abandon(server: &Server, missing: usize) {
    let body = question("nobody waits for this");
    let length = body.len() + missing;
    let headers = format!("content-type: application/json\r\ncontent-length: {length}");
    send(server, &format!("POST /embed HTTP/1.1\r\n{headers}\r\n\r\n{body}"));
}

fn send(server: &Server, bytes: &str) -> TcpStream {
    let mut stream = TcpStream::connect(server.address).unwrap();
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    stream.write_all(bytes.as_bytes()).unwrap();
    stream
}
