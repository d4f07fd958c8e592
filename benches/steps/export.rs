//! Compares the time of a step with the export to a collector on and off.

use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use serde_json::Value;

use crate::Fallible;
use crate::figure::{Figure, compare};
use crate::mock::{Mock, read_body};
use crate::runner::Workload;

pub(crate) fn run(mock: &Mock, rounds: usize) -> Fallible {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let (collector, spans) = (format!("http://{}", listener.local_addr()?), Arc::default());
    let counted = Arc::clone(&spans);
    std::thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            let counted = Arc::clone(&counted);
            std::thread::spawn(move || collect(&stream, &counted));
        }
    });
    for (steps, jobs) in [(50, 1), (500, 1), (20, 200)] {
        let workload = Workload { url: mock.url.clone(), steps, jobs, bytes: 200 };
        let (mut on, mut off) = (Figure::default(), Figure::default());
        for round in 0..rounds {
            // The order alternates, since the second run of a pair finds the machine warm.
            for exports in [round % 2 == 0, round % 2 == 1] {
                let figure = if exports { &mut on } else { &mut off };
                figure.0.push(step_time(&workload, exports.then_some(&collector))?);
            }
            if spans.swap(0, Ordering::Relaxed) != steps * jobs {
                return Err("the collector did not get the span of every call".into());
            }
            mock.visits();
        }
        let title = format!("A step of {jobs} × {steps}, µs");
        compare(&title, [("export on", &on), ("export off", &off)]);
    }
    Ok(())
}

fn step_time(workload: &Workload, collector: Option<&str>) -> Fallible<f64> {
    let (folder, Workload { url, steps, jobs, .. }) = (workload.folder()?, workload);
    let mut command = Command::new(std::env::current_exe()?);
    command.args(["exporting", url, &steps.to_string(), &jobs.to_string()]);
    command.current_dir(folder.path()).env_clear();
    command.envs(collector.map(|url| ("OTEL_EXPORTER_OTLP_ENDPOINT", url)));
    // The queue holds every span, since dropping one would be cheaper than sending it.
    command.env("OTEL_BSP_MAX_QUEUE_SIZE", "16384");
    nix::unistd::sync();
    let output = command.output()?;
    let report: Value = serde_json::from_slice(&output.stdout)
        .map_err(|_| String::from_utf8_lossy(&output.stderr).into_owned())?;
    Ok(report["wall"].as_f64().ok_or("the run told no time")? * 1e6 / (steps * jobs) as f64)
}

/// Takes exports, and counts the spans of calls in them.
fn collect(mut stream: &TcpStream, spans: &AtomicUsize) -> std::io::Result<()> {
    let (mut reader, mut body) = (BufReader::new(stream), Vec::new());
    while !reader.fill_buf()?.is_empty() {
        read_body(&mut reader, &mut body)?;
        let calls = memchr::memmem::find_iter(&body, "execute_tool read_file").count();
        spans.fetch_add(calls, Ordering::Relaxed);
        stream.write_all(b"HTTP/1.1 200 OK\r\ncontent-length: 0\r\n\r\n")?;
    }
    Ok(())
}
