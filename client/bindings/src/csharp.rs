//! The Unity package.
//!
//! A type without a `Vec` or a `String` is a struct with the library's own layout, so a frame reads entities in place and
//! makes no garbage. The others hold arrays and strings, and `Layout` copies them.

use std::fmt::Write;
use std::path::Path;

use heck::{ToLowerCamelCase, ToUpperCamelCase};
use serde_json::json;
use tickmesh_c_abi::syntax::plain_text;
use tickmesh_c_abi::types::Types;
use tickmesh_sim::schema::reflect::{Count, Scalar};

use crate::library::Library;
use crate::model::{Definition, Form, Member, Model, Variant};
use crate::write;

const RUNTIME: [(&str, &str); 2] = [
    ("GameClient.cs", include_str!("../csharp/GameClient.cs")),
    ("Native.cs", include_str!("../csharp/Native.cs")),
];

pub fn write_package(
    model: &Model,
    library: Option<&Library>,
    targets: &[String],
    out: &Path,
) -> Result<(), String> {
    let namespace = format!("Tickmesh.{}", model.title());
    let package = json!({
        "name": format!("com.tickmesh.{}", model.prefix),
        "version": env!("CARGO_PKG_VERSION"),
        "displayName": format!("{} client", model.game),
        "unity": "2021.3",
    });
    write(&out.join("package.json"), format!("{package:#}\n"))?;
    let assembly = json!({"name": namespace, "allowUnsafeCode": true, "noEngineReferences": true});
    write(&out.join(format!("Runtime/{namespace}.asmdef")), format!("{assembly:#}\n"))?;
    let (input, message) = (&model.roots[1], &model.roots[2]);
    for (name, text) in RUNTIME {
        let text =
            (text.replace("Tickmesh.Game", &namespace).replace("\"game_", &format!("\"{}_", model.prefix)))
                .replace("GameInput", &spell(input))
                .replace("GameMessage", &spell(message));
        write(&out.join("Runtime").join(name), text)?;
    }
    write(&out.join("Runtime/Types.cs"), types(model, &namespace, &Library::name(&model.prefix)))?;
    let Some(library) = library else { return Ok(()) };
    for target in targets.iter().map(|it| Some(it.as_str())).chain(targets.is_empty().then_some(None)) {
        let (name, bytes) = library.build(target)?;
        let architecture = target.and_then(|it| it.split('-').next()).unwrap_or(std::env::consts::ARCH);
        let folder = match (target.is_some_and(|it| it.contains("android")), architecture) {
            (true, "aarch64") => "Android/arm64-v8a".to_owned(),
            (true, other) => format!("Android/{other}"),
            (false, "aarch64") => "ARM64".to_owned(),
            (false, other) => other.to_owned(),
        };
        write(&out.join("Plugins").join(folder).join(name), bytes)?;
    }
    Ok(())
}

/// How a field of this type is declared.
fn spell(ty: &Definition) -> String {
    match &ty.form {
        Form::Number(scalar) => match (scalar, scalar.bits(), scalar.raw_of(u64::MAX) < 0) {
            (Scalar::Bool, ..) => "bool",
            (Scalar::Fixed | Scalar::Angle, ..) => "double",
            (_, 8, is_signed) => ["byte", "sbyte"][usize::from(is_signed)],
            (_, 16, is_signed) => ["ushort", "short"][usize::from(is_signed)],
            (_, 32, is_signed) => ["uint", "int"][usize::from(is_signed)],
            (.., is_signed) => ["ulong", "long"][usize::from(is_signed)],
        }
        .to_owned(),
        Form::Text(Count::Any) => "string".to_owned(),
        Form::List(_, _, item) if ty.has_pointer => format!("{}[]", spell(item)),
        _ => ty.name.clone(),
    }
}

fn summary(indent: &str, doc: &str) -> String {
    let text = plain_text(doc).replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
    if text.is_empty() { text } else { format!("{indent}/// <summary>{text}</summary>\n") }
}

/// A member of `owner`. C# does not let it have its owner's name.
fn member_name(name: &str, owner: &Definition) -> String {
    let name = name.to_upper_camel_case();
    let is_taken = name == owner.name || matches!((&owner.form, &*name), (Form::Enum(..), "Kind"));
    if is_taken { name + "_" } else { name }
}

/// The attribute that puts a field of `owner` at `offset`.
fn place(owner: &Definition, offset: usize) -> String {
    if owner.has_pointer { String::new() } else { format!("[FieldOffset({offset})] ") }
}

fn read(ty: &Definition, at: &str) -> String {
    if ty.has_pointer { format!("Layout.Read{}({at})", ty.name) } else { format!("*({}*)({at})", spell(ty)) }
}

fn store(ty: &Definition, at: &str, value: &str) -> String {
    match ty.has_pointer {
        true => format!("Layout.Write{}({at}, {value}, blocks);", ty.name),
        false => format!("*({}*)({at}) = {value};", spell(ty)),
    }
}

fn types(model: &Model, namespace: &str, library: &str) -> String {
    let (mut text, mut copies) = (String::new(), String::new());
    for ty in &model.definitions {
        text += &declare(ty).unwrap_or_default();
        if ty.has_pointer {
            let (name, spelling, (read, write)) = (&ty.name, spell(ty), copy(ty));
            _ = writeln!(copies, "    internal static {spelling} Read{name}(byte* at) {{ {read} }}");
            _ = writeln!(
                copies,
                "    internal static void Write{name}(byte* at, {spelling} value, Blocks blocks) {{ {write} }}"
            );
        }
    }
    let find =
        |name: &str| model.definitions.iter().find(|it| it.name == name).expect("the interface has it");
    let Model { game, abi_version, schema_hash, roots, .. } = model;
    for (name, ty) in [
        ("Input", &roots[1]),
        ("Message", &roots[2]),
        ("Notice", &roots[3]),
        ("Room", find("RoomNotice")),
        ("World", find("WorldInfo")),
    ] {
        let (spelling, size) = (spell(ty), ty.size);
        _ = writeln!(copies, "    internal const int {name}Size = {size};");
        _ = writeln!(copies, "    internal static {spelling} Get{name}(byte* at) => {};", read(ty, "at"));
        _ = writeln!(
            copies,
            "    internal static void Put{name}(byte* at, {spelling} value, Blocks blocks) {{ {} }}",
            store(ty, "at", "value")
        );
    }
    // A frame needs this field, and must not make the world's string for it.
    if let Form::Struct(members) = &find("WorldInfo").form {
        let view_tick = members.iter().find(|it| it.name == "view_tick").expect("the interface has it");
        _ = writeln!(copies, "    internal const int ViewTickOffset = {};", view_tick.offset);
    }
    let codes = Types::results().iter().filter(|(.., value)| *value < 0);
    let codes = String::from_iter(
        codes.map(|(name, doc, value)| format!("{}    {name} = {value},\n", summary("    ", doc))),
    );
    format!(
        "// <auto-generated>From the game's types: do not edit.</auto-generated>\n#pragma warning disable 1591\n\
         using System.Runtime.InteropServices;\n\nnamespace {namespace}\n{{\n\n{text}\
         /// <summary>Why a call has failed.</summary>\npublic enum CallError\n{{\n{codes}}}\n\n\
         internal static unsafe class Layout\n{{\n    internal const string Library = \"{library}\";\n    \
         internal const string Name = {};\n    internal const uint AbiVersion = {abi_version};\n    \
         internal const ulong SchemaHash = {schema_hash:#x};\n{copies}}}\n\n}}\n",
        json!(game)
    )
}

fn declare(ty: &Definition) -> Option<String> {
    let Definition { name, size, .. } = ty;
    let constants = |name: &str, variants: &[Variant]| {
        let constant = |it: &Variant| format!("{}    {},\n", summary("    ", &it.doc), it.name);
        format!("public enum {name}\n{{\n{}}}\n\n", String::from_iter(variants.iter().map(constant)))
    };
    let (mut body, mut before) = (String::new(), String::new());
    match &ty.form {
        Form::Enum(_, variants) if ty.constants().is_some() => {
            return Some(summary("", &ty.doc) + &constants(name, variants));
        }
        Form::Number(_) | Form::Text(Count::Any) => return None,
        Form::List(..) if ty.has_pointer => return None,
        Form::Struct(members) => {
            for Member { name, doc, offset, ty: field } in members {
                let (doc, place) = (summary("    ", doc), place(ty, *offset));
                _ = writeln!(body, "{doc}    {place}public {} {};", spell(field), member_name(name, ty));
            }
        }
        Form::Enum(offset, variants) => {
            before = constants(&format!("{name}Kind"), variants);
            _ = writeln!(
                body,
                "    {}internal {name}Kind kind;\n    public {name}Kind Kind => kind;",
                place(ty, 0)
            );
            variants.iter().enumerate().for_each(|(tag, it)| body += &declare_variant(ty, tag, it, *offset));
        }
        Form::Option(offset, value) => {
            let (inner, [flag, value]) = (spell(value), [0, *offset].map(|offset| place(ty, offset)));
            body = format!(
                "    {flag}public bool HasValue;\n    {value}public {inner} Value;\n    \
                 public static implicit operator {name}({inner} value) => new {name} {{ HasValue = true, Value = value }};\n"
            );
        }
        Form::Text(_) => {
            body = format!(
                "    [FieldOffset(0)] private fixed byte bytes[{size}];\n    \
                 public static implicit operator {name}(string text) {{ {name} it = default; Native.Encode(text, it.bytes, {size}); return it; }}\n    \
                 /// <summary>Makes a new string, so keep that for as long as <c>Equals</c> says that the text is the same.</summary>\n    \
                 public override string ToString() {{ fixed (byte* at = bytes) return Native.Decode(at); }}\n    \
                 public bool Equals({name} other) {{ fixed (byte* at = bytes) return Native.IsSame(at, other.bytes, {size}); }}\n"
            );
        }
        Form::List(count, offset, item) => {
            let (most, item, bytes) = (count.most(), spell(item), size - offset);
            body = match count {
                Count::AtMost(_) => format!(
                    "    [FieldOffset(0)] private int count;\n    public int Count => count;\n    \
                     public void Add({item} item) {{ count = Native.Index(count, {most}) + 1; this[count - 1] = item; }}\n"
                ),
                _ => format!("    public int Count => {most};\n"),
            };
            let at = format!("(({item}*)at)[Native.Index(index, Count)]");
            _ = writeln!(
                body,
                "    [FieldOffset({offset})] private fixed byte items[{bytes}];\n    public {item} this[int index]\n    {{\n        \
                 get {{ fixed (byte* at = items) return {at}; }}\n        set {{ fixed (byte* at = items) {at} = value; }}\n    }}"
            );
        }
    }
    let layout = if ty.has_pointer {
        String::new()
    } else {
        format!("[StructLayout(LayoutKind.Explicit, Size = {size})]\n")
    };
    Some(format!("{before}{}{layout}public unsafe struct {name}\n{{\n{body}}}\n\n", summary("", &ty.doc)))
}

/// A function that makes the variant, and one that tests for it.
fn declare_variant(owner: &Definition, tag: usize, variant: &Variant, offset: usize) -> String {
    let (name, doc, make) = (&owner.name, summary("    ", &variant.doc), member_name(&variant.name, owner));
    let kind = format!("{name}Kind.{}", variant.name);
    let Some(value) = &variant.value else {
        return format!("{doc}    public static {name} {make}() => new {name} {{ kind = {kind} }};\n");
    };
    let (spelling, (parameters, made)) = (
        spell(value),
        match &value.form {
            Form::Struct(members) if variant.has_fields => {
                let parameter = |it: &Member| format!("{} @{}", spell(&it.ty), it.name.to_lower_camel_case());
                let set = |it: &Member| {
                    format!("{} = @{}", member_name(&it.name, value), it.name.to_lower_camel_case())
                };
                let fields = Vec::from_iter(members.iter().map(set)).join(", ");
                (
                    Vec::from_iter(members.iter().map(parameter)).join(", "),
                    format!("new {} {{ {fields} }}", value.name),
                )
            }
            _ => (format!("{} value", spell(value)), "value".to_owned()),
        },
    );
    format!(
        "    {}internal {spelling} value{tag};\n\
         {doc}    public static {name} {make}({parameters}) => new {name} {{ kind = {kind}, value{tag} = {made} }};\n    \
         public bool Is{}(out {spelling} value) {{ value = kind == {kind} ? value{tag} : default; return kind == {kind}; }}\n",
        place(owner, offset),
        variant.name
    )
}

/// The bodies of the functions that read and write a type with a pointer in it.
fn copy(ty: &Definition) -> (String, String) {
    let (name, after) = (&ty.name, |offset: &usize| format!("at + {offset}"));
    match &ty.form {
        Form::Struct(members) => {
            let field = |it: &Member| member_name(&it.name, ty);
            let reads = Vec::from_iter(
                members.iter().map(|it| format!("{} = {}", field(it), read(&it.ty, &after(&it.offset)))),
            );
            let writes =
                members.iter().map(|it| store(&it.ty, &after(&it.offset), &format!("value.{}", field(it))));
            (format!("return new {name} {{ {} }};", reads.join(", ")), Vec::from_iter(writes).join(" "))
        }
        Form::Enum(offset, variants) => {
            let (mut reads, mut writes) = (String::new(), "*(int*)at = (int)value.Kind;".to_owned());
            for (tag, value) in
                variants.iter().enumerate().filter_map(|(tag, it)| Some((tag, it.value.as_ref()?)))
            {
                _ = write!(
                    reads,
                    " if (*(int*)at == {tag}) it.value{tag} = {};",
                    read(value, &after(offset))
                );
                _ = write!(
                    writes,
                    " if (*(int*)at == {tag}) {}",
                    store(value, &after(offset), &format!("value.value{tag}"))
                );
            }
            (format!("var it = new {name} {{ kind = ({name}Kind)(*(int*)at) }};{reads} return it;"), writes)
        }
        Form::Option(offset, value) => (
            format!(
                "return *at == 0 ? default : new {name} {{ HasValue = true, Value = {} }};",
                read(value, &after(offset))
            ),
            format!(
                "*(bool*)at = value.HasValue; if (value.HasValue) {}",
                store(value, &after(offset), "value.Value")
            ),
        ),
        Form::List(count, offset, item) => {
            let (size, place) = (item.size, format!("first + place * {}", item.size));
            let (length, first, begin) = match count {
                Count::Any => (
                    "(int)((byte**)at)[1]".to_owned(),
                    "*(byte**)at".to_owned(),
                    format!("*(byte**)at = blocks.Add(count * {size}); ((byte**)at)[1] = (byte*)count;"),
                ),
                Count::AtMost(most) => (
                    "*(int*)at".to_owned(),
                    after(offset),
                    format!("*(int*)at = Native.Count(count, 0, {most});"),
                ),
                Count::Exactly(exact) => {
                    (exact.to_string(), after(offset), format!("Native.Count(count, {exact}, {exact});"))
                }
            };
            let each = format!("byte* first = {first}; for (int place = 0; place < count; place++)");
            (
                format!(
                    "int count = {length}; var items = Native.NewArray<{}>(count); {each} items[place] = {}; return items;",
                    spell(item),
                    read(item, &place)
                ),
                format!(
                    "int count = value?.Length ?? 0; {begin} {each} {}",
                    store(item, &place, "value[place]")
                ),
            )
        }
        Form::Text(_) => {
            ("return Native.Decode(*(byte**)at);".to_owned(), "*(byte**)at = blocks.Add(value);".to_owned())
        }
        Form::Number(_) => unreachable!("a number has no pointer"),
    }
}
