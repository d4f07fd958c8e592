//! Plots the time per step against the length of the history, on a logarithmic scale.

const COLOURS: [&str; 6] = ["#0b6bcb", "#6b7280", "#c2410c", "#15803d", "#7e22ce", "#be123c"];

/// Each curve has a name and its points: the step, and its milliseconds.
pub(crate) fn svg(curves: &[(&str, Vec<(f64, f64)>)]) -> String {
    let powers = || curves.iter().flat_map(|(_, points)| points).map(|(_, ms)| ms.log10());
    let low = powers().fold(f64::MAX, f64::min).floor();
    let high = powers().fold(low, f64::max).floor() + 1.0;
    let x = |step: f64| 60.0 + step;
    let y = |ms: f64| 300.0 - 270.0 * (ms.log10() - low) / (high - low);
    let text = |x: f64, y: f64, anchor: &str, colour: &str, text: &str| {
        let text = text.replace('&', "&amp;").replace('<', "&lt;");
        format!("<text x='{x:.0}' y='{y:.0}' text-anchor='{anchor}' fill='{colour}'>{text}</text>")
    };
    let mut lines = vec![
        "<svg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 720 345' font-family='sans-serif' font-size='13'>".into(),
        "<rect width='720' height='345' fill='white'/>".into(),
        text(10.0, 16.0, "start", "#222", "milliseconds a step"),
        text(x(250.0), 338.0, "middle", "#222", "steps in the history"),
    ];
    for ms in (low as i32..=high as i32).map(|power| 10f64.powi(power)) {
        lines.push(format!("<path d='M60 {:.0}h500' stroke='#ddd'/>", y(ms)));
        lines.push(text(52.0, y(ms) + 4.0, "end", "#555", &ms.to_string()));
    }
    let steps = (0..=500).step_by(100);
    lines
        .extend(steps.map(|step| text(x(step.into()), 318.0, "middle", "#555", &step.to_string())));
    for ((name, points), colour) in curves.iter().zip(COLOURS.iter().cycle()) {
        let path: String =
            points.iter().map(|(step, ms)| format!("{:.0},{:.1} ", x(*step), y(*ms))).collect();
        lines.push(format!(
            "<polyline points='{path}' fill='none' stroke='{colour}' stroke-width='2'/>"
        ));
        lines.extend(points.last().map(|(_, ms)| text(566.0, y(*ms) + 4.0, "start", colour, name)));
    }
    lines.join("\n") + "\n</svg>\n"
}
