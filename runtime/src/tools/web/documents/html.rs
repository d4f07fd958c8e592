//! A web page as text in the manner of Markdown, with its links in place.
//!
//! It works from the tokens and builds no tree, so no nesting can make it slow or run it out of stack.

use std::cell::RefCell;

use html5ever::tokenizer::states::RawKind;
use html5ever::tokenizer::{
    BufferQueue, Tag, TagKind, Token, TokenSink, TokenSinkResult, Tokenizer,
};
use tokio_util::sync::CancellationToken;
use url::Url;

use super::writer::{Gap, Writer};
use crate::tools::web::MAX_TEXT_BYTES;
use crate::tools::web::download::web_url;

/// How many bytes are read between two checks of the limits.
const CHUNK_BYTES: usize = 4096;
const MAX_INDENT: usize = 8;

/// The elements whose content is not markup, and is not shown.
const UNSHOWN_TEXT: &[&str] = &["style", "iframe", "noembed", "noframes"];
const UNSHOWN: &[&str] = &["template", "svg", "select", "datalist"];
/// The elements that may lack an end tag, so that their hidden content cannot be told from the rest.
const OPEN_ENDED: &[&str] = &[
    "area", "base", "body", "br", "caption", "col", "colgroup", "dd", "dt", "embed", "head", "hr",
    "html", "img", "input", "li", "link", "meta", "optgroup", "option", "p", "param", "rp", "rt",
    "source", "tbody", "td", "tfoot", "th", "thead", "tr", "track", "wbr",
];
const PARAGRAPHS: &[&str] = &[
    "p",
    "table",
    "blockquote",
    "section",
    "article",
    "header",
    "footer",
    "main",
    "nav",
    "aside",
    "figure",
    "form",
    "dl",
    "hr",
    "details",
];
const LINES: &[&str] =
    &["div", "br", "dt", "dd", "caption", "figcaption", "summary", "address", "fieldset"];

pub(in crate::tools::web) fn text(html: &str, url: &Url, cancel: &CancellationToken) -> String {
    let page = PageText { base: Some(url.clone()), ..PageText::default() };
    let tokenizer = Tokenizer::new(HtmlSink(RefCell::new(page)), Default::default());
    let (queue, mut rest) = (BufferQueue::default(), html);
    let is_full = || tokenizer.sink.0.borrow().out.len() > MAX_TEXT_BYTES;
    while !rest.is_empty() && !is_full() && !cancel.is_cancelled() {
        let chunk;
        (chunk, rest) = rest.split_at(rest.floor_char_boundary(CHUNK_BYTES));
        queue.push_back(chunk.into());
        // The tokenizer stops early only where the sink asks for a script to be run.
        _ = tokenizer.feed(&queue);
    }
    tokenizer.end();
    let mut page = tokenizer.sink.0.into_inner();
    page.end_link();
    page.out.into_text()
}

struct HtmlSink(RefCell<PageText>);

#[derive(Default)]
struct PageText {
    out: Writer,
    base: Option<Url>,
    link: Option<Url>,
    /// The element whose content is left out, and how many of its name are open.
    unshown: Option<(String, usize)>,
    /// Each open list, with its last number if it has numbers.
    lists: Vec<Option<u64>>,
    preformatted: usize,
    cells: usize,
}

impl TokenSink for HtmlSink {
    type Handle = ();

    fn process_token(&self, token: Token, _line: u64) -> TokenSinkResult<()> {
        let mut page = self.0.borrow_mut();
        match token {
            Token::CharacterTokens(text) if page.unshown.is_none() => page.text(&text),
            Token::TagToken(tag) => {
                page.tag(&tag);
                let raw = match &*tag.name {
                    _ if tag.kind == TagKind::EndTag || tag.self_closing => None,
                    "script" => Some(RawKind::ScriptData),
                    "title" | "textarea" => Some(RawKind::Rcdata),
                    name => UNSHOWN_TEXT.contains(&name).then_some(RawKind::Rawtext),
                };
                return raw.map_or(TokenSinkResult::Continue, TokenSinkResult::RawData);
            }
            _ => {}
        }
        TokenSinkResult::Continue
    }
}

fn attribute<'a>(tag: &'a Tag, name: &str) -> Option<&'a str> {
    tag.attrs.iter().find(|it| &*it.name.local == name).map(|it| &*it.value)
}

fn is_unshown(tag: &Tag) -> bool {
    let name = &*tag.name;
    let styled_away = |style: &str| style.replace(' ', "").to_lowercase().contains("display:none");
    let hidden = attribute(tag, "hidden").is_some_and(|it| it != "until-found")
        || attribute(tag, "style").is_some_and(styled_away);
    let by_name = name == "script" || UNSHOWN_TEXT.contains(&name) || UNSHOWN.contains(&name);
    !tag.self_closing && (by_name || (hidden && !OPEN_ENDED.contains(&name)))
}

impl PageText {
    fn text(&mut self, text: &str) {
        if self.preformatted > 0 { self.out.verbatim(text) } else { self.out.words(text) }
    }

    fn tag(&mut self, tag: &Tag) {
        let (name, opens) = (&*tag.name, tag.kind == TagKind::StartTag);
        match &mut self.unshown {
            Some((unshown, open)) if unshown == name && !tag.self_closing => {
                *open = if opens { *open + 1 } else { *open - 1 };
                self.unshown.take_if(|(_, open)| *open == 0);
            }
            Some(_) => {}
            None if opens && is_unshown(tag) => self.unshown = Some((name.to_owned(), 1)),
            None if opens => self.open(tag),
            None => self.close(name),
        }
    }

    fn open(&mut self, tag: &Tag) {
        let target = || web_url(attribute(tag, "href")?.trim(), self.base.as_ref()).ok();
        match &*tag.name {
            "base" => self.base = target().or(self.base.take()),
            "a" if self.preformatted == 0 => {
                let in_page = attribute(tag, "href").is_some_and(|it| it.starts_with('#'));
                let link = target().filter(|_| !in_page);
                self.end_link();
                self.out.mark(if link.is_some() { "[" } else { "" });
                self.link = link;
            }
            "img" => {
                if let Some(alt) = attribute(tag, "alt").filter(|alt| !alt.trim().is_empty()) {
                    self.out.words(&format!("(image: {})", alt.trim()));
                }
            }
            name @ ("title" | "h1" | "h2" | "h3" | "h4" | "h5" | "h6") => {
                self.out.gap(Gap::Paragraph);
                let hashes = |level| "#".repeat(level) + " ";
                self.out.mark(&name[1..].parse().map_or_else(|_| "Title: ".to_owned(), hashes));
            }
            name @ ("ul" | "ol" | "menu") => {
                self.out.gap(if self.lists.is_empty() { Gap::Paragraph } else { Gap::Line });
                let first = attribute(tag, "start").and_then(|it| it.parse::<u64>().ok());
                self.lists.push((name == "ol").then(|| first.unwrap_or(1).saturating_sub(1)));
            }
            "li" => self.item(),
            "tr" => {
                self.out.gap(Gap::Line);
                self.cells = 0;
            }
            "td" | "th" => {
                self.out.words(if self.cells > 0 { " | " } else { "" });
                self.cells += 1;
            }
            "pre" => {
                if self.preformatted == 0 {
                    self.out.gap(Gap::Paragraph);
                    self.out.verbatim("```\n");
                }
                self.preformatted += 1;
            }
            "br" if self.preformatted > 0 => self.out.verbatim("\n"),
            "code" if self.preformatted == 0 => self.out.mark("`"),
            "sup" => self.out.mark("^"),
            name => self.block(name),
        }
    }

    fn close(&mut self, name: &str) {
        match name {
            "a" => self.end_link(),
            "title" | "h1" | "h2" | "h3" | "h4" | "h5" | "h6" => {
                self.drop_idle_marks();
                self.out.gap(Gap::Paragraph);
            }
            "ul" | "ol" | "menu" => {
                self.lists.pop();
                self.drop_idle_marks();
                self.out.gap(if self.lists.is_empty() { Gap::Paragraph } else { Gap::Line });
            }
            "pre" if self.preformatted > 0 => {
                self.preformatted -= 1;
                if self.preformatted == 0 {
                    self.out.gap(Gap::Line);
                    self.out.verbatim("```");
                    self.out.gap(Gap::Paragraph);
                }
            }
            "code" if self.preformatted == 0 && !self.out.retract('`') => self.out.attach("`"),
            "sup" => _ = self.out.retract('^'),
            name => self.block(name),
        }
    }

    fn block(&mut self, name: &str) {
        let in_line = self.link.is_some() && self.preformatted == 0;
        if PARAGRAPHS.contains(&name) || LINES.contains(&name) {
            self.out.gap(match LINES.contains(&name) || !self.lists.is_empty() {
                _ if in_line => Gap::Space,
                true => Gap::Line,
                false => Gap::Paragraph,
            });
        }
    }

    fn item(&mut self) {
        self.drop_idle_marks();
        self.out.gap(Gap::Line);
        self.out.mark(&"  ".repeat(self.lists.len().saturating_sub(1).min(MAX_INDENT)));
        match self.lists.last_mut() {
            Some(Some(number)) => {
                *number = number.saturating_add(1);
                self.out.mark(&format!("{number}. "));
            }
            _ => self.out.mark("- "),
        }
    }

    /// Drops the marks of empty elements, except that of a link whose text is yet to come.
    fn drop_idle_marks(&mut self) {
        let waits = self.out.retract('[');
        self.out.unmark();
        self.out.mark(if waits { "[" } else { "" });
    }

    fn end_link(&mut self) {
        if let Some(link) = self.link.take()
            && !self.out.retract('[')
        {
            self.out.attach(&format!("]({link})"));
        }
    }
}
