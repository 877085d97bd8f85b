//! Rust's names and comments, as C and C++ will take them.

/// The keywords of both languages, and lower-case macros of common platforms.
const RESERVED: &str = "alignas alignof and and_eq asm auto bitand bitor bool break case catch char char16_t \
    char32_t char8_t class co_await co_return co_yield compl complex concept const const_cast consteval \
    constexpr constinit continue decltype default delete do double dynamic_cast else enum errno explicit export \
    extern false far float for friend goto i386 if inline int interface linux long mutable namespace near new \
    noexcept not not_eq nullptr operator or or_eq private protected public register reinterpret_cast requires \
    restrict return short signals signed sizeof slots small static static_assert static_cast stderr stdin stdout \
    struct switch template this thread_local throw true try typedef typeid typename typeof union unix unsigned \
    using virtual void volatile wchar_t while xor xor_eq";

/// A field's name. A tuple's number gets `_` before it, and a reserved word gets `_` after it.
pub fn member_name(name: &str) -> String {
    if name.starts_with(|letter: char| letter.is_ascii_digit()) {
        format!("_{name}")
    } else if RESERVED.split(' ').any(|word| word == name) {
        format!("{name}_")
    } else {
        name.to_owned()
    }
}

/// `NPCSpawned` as `npc_spawned`.
pub fn snake_case(name: &str) -> String {
    let (letters, mut snake) = (name.chars().collect::<Vec<_>>(), String::new());
    for (place, letter) in letters.iter().enumerate() {
        let starts_word = place > 0
            && letter.is_uppercase()
            && (!letters[place - 1].is_uppercase()
                || letters.get(place + 1).is_some_and(|it| it.is_lowercase()));
        snake.extend(starts_word.then_some('_').into_iter().chain(letter.to_lowercase()));
    }
    snake
}

/// A doc comment without its links.
pub fn plain_text(text: &str) -> String {
    let mut plain = String::new();
    let mut rest = text.trim();
    // A Rust link, [`Name`] or [`Name`](path), becomes its name.
    while let Some((before, (name, after))) =
        rest.split_once("[`").and_then(|(before, link)| Some((before, link.split_once("`]")?)))
    {
        plain.extend([before, "`", name, "`"]);
        rest =
            after.strip_prefix('(').and_then(|path| path.split_once(')')).map_or(after, |(_, after)| after);
    }
    plain + rest
}

/// A line of comment, or nothing if there is no text. The text cannot end the comment or form a trigraph.
pub fn comment(indent: &str, text: &str) -> String {
    let mut safe = String::new();
    for letter in plain_text(text).chars() {
        if matches!((safe.chars().last(), letter), (Some('*'), '/') | (Some('/'), '*') | (Some('?'), '?')) {
            safe.push(' ');
        }
        safe.push(letter);
    }
    if safe.is_empty() { safe } else { format!("{indent}/** {safe} */\n") }
}
