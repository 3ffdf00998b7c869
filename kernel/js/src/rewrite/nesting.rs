//! An upper bound, from tokens alone, on how deep the parser will recurse.
//!
//! Every token is taken to open a level unless it is known not to, as operands and left-associative
//! operators are. Levels close with their bracket, at a comma and at the end of a statement. So long
//! flat code passes, and a form that nobody thought of is refused.
//!
//! In TypeScript `<` may open a level too, and the parser tries more forms that it may have to
//! take back. Each such doubt multiplies the times that a token may be read.

use oxc_span::Span;

/// About where the engine's own parser gives up too.
pub(super) const MAX_DEPTH: usize = 2000;

/// The parser reads what is in parentheses twice when it might be an arrow's parameters, at each
/// level. This many tokens may be read again, on top of four times the source.
const REREAD_ALLOWANCE: usize = 2_000_000;

pub(crate) const TOO_DEEP: &str =
    "The code is nested too deeply. Flatten it, or split it into several statements";

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Syntax {
    JavaScript,
    TypeScript,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Bracket {
    /// The parentheses after `if`, `for`, `while` or `with`.
    Head,
    /// Parentheses that may turn out to be parameters.
    Group,
    Block,
    /// The `${}` of a template.
    Substitution,
    Other,
}

/// What the last token leaves the parser expecting.
#[derive(Clone, Copy, PartialEq)]
enum After {
    Operator,
    /// A `.` or `?.`: a keyword is only a name here.
    Dot,
    Operand,
    /// A word that is an operand, unless it introduces what follows, like `async`.
    Modifier,
    /// A `;`, a block, or the source of an import.
    Statement,
}

#[derive(Clone, Copy, PartialEq)]
enum Word {
    Name,
    Modifier,
    Keyword,
    /// A keyword that goes on with the statement before it.
    Sequel,
}

fn classify(word: &str, syntax: Syntax) -> Word {
    match word {
        "catch" | "else" | "extends" | "finally" | "in" | "instanceof" => Word::Sequel,
        "await" | "break" | "case" | "class" | "const" | "continue" | "default" | "delete"
        | "do" | "enum" | "export" | "for" | "function" | "if" | "import" | "new" | "return"
        | "switch" | "throw" | "try" | "typeof" | "var" | "void" | "while" | "with" | "yield" => {
            Word::Keyword
        }
        "abstract" | "as" | "async" | "declare" | "implements" | "interface" | "let" | "module"
        | "namespace" | "of" | "satisfies" | "type" | "using" => Word::Modifier,
        "accessor" | "asserts" | "infer" | "is" | "keyof" | "out" | "override" | "private"
        | "protected" | "public" | "readonly" | "static" | "unique"
            if syntax == Syntax::TypeScript =>
        {
            Word::Modifier
        }
        _ => Word::Name,
    }
}

pub(super) fn is_keyword(word: &str) -> bool {
    classify(word, Syntax::TypeScript) != Word::Name
}

/// The inside of one bracket, or the top level.
struct Frame {
    bracket: Bracket,
    /// The depth just inside the bracket.
    base: usize,
    /// The depth at the statement's first comma. Labels and heads before it stay open past later ones.
    comma_depth: Option<usize>,
    /// How many `do`s still wait for their `while`.
    open_dos: usize,
    /// How many times the parser may read the bracket, for the doubts around it.
    readings: usize,
    doubts: Doubts,
}

/// What a statement of TypeScript has begun, and the parser may read again as something else.
#[derive(Default)]
struct Doubts {
    /// Each `<` without its `>` may be type arguments or a comparison.
    angles: usize,
    /// Each `infer`, and each `=>` that may be a branch of a conditional.
    others: usize,
    has_question_mark: bool,
}

impl Frame {
    fn new(bracket: Bracket, base: usize, readings: usize) -> Self {
        Self {
            bracket,
            base,
            comma_depth: None,
            open_dos: 0,
            readings,
            doubts: Doubts::default(),
        }
    }

    fn readings_here(&self) -> usize {
        (self.readings).saturating_mul(1 + self.doubts.angles + self.doubts.others)
    }
}

pub(super) struct Nesting<'a> {
    syntax: Syntax,
    frame: Frame,
    /// The enclosing frames, each with the depth at which its bracket opened.
    outer: Vec<(Frame, usize)>,
    depth: usize,
    after: After,
    /// The last token, if it was a keyword or an operator.
    last: &'a str,
    on_new_line: bool,
    open_groups: usize,
    tokens: usize,
    reread: usize,
    braces_start: Option<u32>,
    braces_end: Option<u32>,
}

impl<'a> Nesting<'a> {
    pub(super) fn new(syntax: Syntax) -> Self {
        Self {
            syntax,
            frame: Frame::new(Bracket::Block, 0, 1),
            outer: Vec::new(),
            depth: 0,
            after: After::Statement,
            last: "",
            on_new_line: false,
            open_groups: 0,
            tokens: 0,
            reread: 0,
            braces_start: None,
            braces_end: None,
        }
    }

    pub(super) fn check(&self) -> Result<(), &'static str> {
        if self.depth > MAX_DEPTH || self.reread > REREAD_ALLOWANCE + 4 * self.tokens {
            return Err(TOO_DEEP);
        }
        Ok(())
    }

    pub(super) fn expects_operand(&self) -> bool {
        !matches!(self.after, After::Operand | After::Modifier)
    }

    pub(super) fn last_braces(&self) -> Option<Span> {
        Some(Span::new(self.braces_start?, self.braces_end?))
    }

    pub(super) fn line_break(&mut self) {
        self.on_new_line = true;
    }

    pub(super) fn word(&mut self, word: &'a str) {
        if self.after == After::Dot {
            return self.advance(After::Operand, "");
        }
        let kind = classify(word, self.syntax);
        let is_infix = kind == Word::Modifier
            && matches!(word, "as" | "implements" | "is" | "of" | "satisfies");
        // In a type, even a keyword can be a name.
        let is_next_case = word == "case" && self.last == ":" && !self.has_types();
        if self.may_have_ended() && word == "while" && self.frame.open_dos > 0 {
            self.frame.open_dos -= 1;
        } else if is_next_case || (self.may_have_ended() && kind != Word::Sequel && !is_infix) {
            self.end_statement();
        }
        match word {
            "do" => self.frame.open_dos += 1,
            "infer" if self.has_types() => self.frame.doubts.others += 1,
            // Each brings levels of its own that a comma does not close.
            "else" | "extends" | "implements" => self.frame.comma_depth = None,
            _ => {}
        }
        self.depth += usize::from(kind != Word::Name && word != "else");
        match kind {
            Word::Name => self.advance(After::Operand, if word == "from" { word } else { "" }),
            Word::Modifier
                if word == "of"
                    && self.frame.bracket == Bracket::Head
                    && !self.expects_operand()
                    && self.last != "let" =>
            {
                self.advance(After::Operator, word);
            }
            Word::Modifier => self.advance(After::Modifier, word),
            _ if word == "await" && self.last == "for" => self.advance(After::Operator, "for"),
            _ => self.advance(After::Operator, word),
        }
    }

    pub(super) fn literal(&mut self) {
        let is_import_source = matches!(self.last, "from" | "import");
        if self.may_have_ended() {
            self.end_statement();
        }
        self.advance(
            if is_import_source {
                After::Statement
            } else {
                After::Operand
            },
            "",
        );
    }

    /// After an operand, a template is tagged and starts no statement.
    pub(super) fn template(&mut self) {
        self.end_after_semicolon();
        self.advance(After::Operand, "");
    }

    pub(super) fn operator(&mut self, operator: &'a str) {
        self.end_after_semicolon();
        let follows_operand = !self.expects_operand();
        if self.has_types() {
            self.operator_among_types(operator);
        }
        let after = match operator {
            "!" if self.has_types() && follows_operand && !self.on_new_line => self.after,
            ";" => After::Statement,
            "." | "?." => After::Dot,
            "++" | "--" if follows_operand && !self.on_new_line => After::Operand,
            "," => {
                self.depth = *self.frame.comma_depth.get_or_insert(self.depth);
                After::Operator
            }
            "+" | "-" | "*" | "%" | "&" | "|" | "^" | "&&" | "||" | "??" | "==" | "!=" | "==="
            | "!==" | "<" | "<=" | ">" | ">=" | "<<" | ">>" | ">>>"
                if follows_operand =>
            {
                After::Operator
            }
            _ => {
                self.depth += 1;
                After::Operator
            }
        };
        let braces_end = self.braces_end.filter(|_| operator == ";");
        self.advance(after, operator);
        self.braces_end = braces_end;
    }

    fn has_types(&self) -> bool {
        self.syntax == Syntax::TypeScript
    }

    fn operator_among_types(&mut self, operator: &str) {
        let doubts = &mut self.frame.doubts;
        match operator {
            "<" | "<<" => {
                doubts.angles += operator.len();
                self.depth += operator.len();
                self.frame.comma_depth = None;
            }
            ">" | ">>" | ">>>" => doubts.angles = doubts.angles.saturating_sub(operator.len()),
            // No type goes on past these.
            "&&" | "||" => doubts.angles = 0,
            "?" => doubts.has_question_mark = true,
            "=>" => doubts.others += usize::from(doubts.has_question_mark),
            // Dotted names of namespaces and types are read by recursion, and so is `!T`.
            "." | "!" => self.depth += 1,
            _ => {}
        }
    }

    pub(super) fn open(&mut self, character: char, offset: u32) {
        self.end_after_semicolon();
        let starts_statement =
            self.after == After::Statement || (self.on_new_line && !self.expects_operand());
        if self.outer.is_empty() {
            self.braces_start = Some(offset).filter(|_| character == '{' && starts_statement);
        }
        self.enter(match (character, self.after, self.last) {
            ('(', _, "if" | "for" | "while" | "with") => Bracket::Head,
            ('(', After::Operand, _) | ('[', ..) => Bracket::Other,
            ('(', ..) => Bracket::Group,
            (
                _,
                After::Operator,
                ")" | "{" | "=>" | "catch" | "class" | "do" | "else" | "finally" | "try",
            ) => Bracket::Block,
            (_, After::Operator, _) => Bracket::Other,
            _ => Bracket::Block,
        });
    }

    pub(super) fn open_substitution(&mut self) {
        if self.outer.is_empty() {
            self.braces_start = None;
        }
        self.enter(Bracket::Substitution);
    }

    /// A bracket of the wrong kind needs no care: the parser stops there.
    pub(super) fn close(&mut self, offset: u32) -> Option<Bracket> {
        let Some((frame, depth)) = self.outer.pop() else {
            self.advance(After::Operand, "");
            return None;
        };
        let bracket = std::mem::replace(&mut self.frame, frame).bracket;
        self.depth = depth;
        self.open_groups -= usize::from(bracket == Bracket::Group);
        match bracket {
            Bracket::Head => self.advance(After::Operator, ")"),
            Bracket::Block => self.advance(After::Statement, ""),
            _ => self.advance(After::Operand, ""),
        }
        self.braces_end = Some(offset + 1).filter(|_| self.outer.is_empty());
        Some(bracket)
    }

    fn enter(&mut self, bracket: Bracket) {
        // In a type, `({` and `([` are first tried as a parameter's pattern.
        let may_be_pattern = self.has_types()
            && self.frame.bracket == Bracket::Group
            && bracket != Bracket::Group
            && (self.last == "(" || is_keyword(self.last));
        let readings = (self.frame.readings_here()).saturating_mul(1 + usize::from(may_be_pattern));
        let frame = Frame::new(bracket, self.depth + 1, readings);
        self.outer
            .push((std::mem::replace(&mut self.frame, frame), self.depth));
        self.depth += 1;
        self.open_groups += usize::from(bracket == Bracket::Group);
        self.advance(
            After::Operator,
            match bracket {
                Bracket::Block => "{",
                Bracket::Group => "(",
                _ => "",
            },
        );
    }

    /// Whether a statement is over if the next token cannot go on with it.
    fn may_have_ended(&self) -> bool {
        matches!(self.after, After::Operand | After::Statement)
    }

    fn end_after_semicolon(&mut self) {
        if self.last == ";" {
            self.end_statement();
        }
    }

    fn end_statement(&mut self) {
        self.depth = self.frame.base;
        self.frame.comma_depth = None;
        self.frame.open_dos = 0;
        self.frame.doubts = Doubts::default();
    }

    fn advance(&mut self, after: After, last: &'a str) {
        self.after = after;
        self.last = last;
        self.on_new_line = false;
        self.braces_end = None;
        self.tokens += 1;
        let readings = (self.frame.readings_here()).saturating_mul(1 + self.open_groups);
        self.reread = self.reread.saturating_add(readings - 1);
    }
}
