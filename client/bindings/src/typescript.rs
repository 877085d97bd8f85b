//! The npm package. Each type gets a function that reads it from the module's memory, and one that writes it there.

use std::fmt::Write;
use std::path::Path;
use std::process::Command;

use heck::ToLowerCamelCase;
use serde_json::json;
use tickmesh_c_abi::syntax::comment;
use tickmesh_c_abi::types::Types;
use tickmesh_sim::schema::reflect::{Count, Scalar};

use crate::library::{Library, WASM};
use crate::model::{Definition, Form, Member, Model, Variant};
use crate::{run, write};

const RUNTIME: [(&str, &str); 6] = [
    ("tsconfig.json", include_str!("../typescript/tsconfig.json")),
    ("src/index.ts", include_str!("../typescript/index.ts")),
    ("src/client.ts", include_str!("../typescript/client.ts")),
    ("src/library.ts", include_str!("../typescript/library.ts")),
    ("src/memory.ts", include_str!("../typescript/memory.ts")),
    ("src/transport.ts", include_str!("../typescript/transport.ts")),
];

pub fn write_package(model: &Model, library: Option<&Library>, out: &Path) -> Result<(), String> {
    let package = json!({
        "name": format!("tickmesh-{}", model.prefix.replace('_', "-")),
        "version": env!("CARGO_PKG_VERSION"),
        "description": format!("The client of {}, for browsers", model.game),
        "type": "module",
        "exports": {".": {"types": "./dist/index.d.ts", "default": "./dist/index.js"}, "./client.wasm": "./dist/client.wasm"},
        "files": ["dist"],
        "scripts": {"build": "tsc"},
        "devDependencies": {"typescript": "7.1.2"},
    });
    write(&out.join("package.json"), format!("{package:#}\n"))?;
    RUNTIME.iter().try_for_each(|(name, text)| write(&out.join(name), text))?;
    write(&out.join("src/types.ts"), types(model))?;
    write(&out.join("src/layout.ts"), layout(model))?;
    if let Some(library) = library {
        write(&out.join("dist/client.wasm"), library.build(Some(WASM))?.1)?;
    }
    for arguments in [["install", "--no-audit"], ["run", "build"]] {
        let mut npm = Command::new(if cfg!(windows) { "npm.cmd" } else { "npm" });
        run(
            npm.args(arguments).stdout(std::io::stderr()).current_dir(out),
            "The package's sources are written",
        )?;
    }
    Ok(())
}

const HEAD: &str = "// Generated from the game's types: do not edit.\n\n";

/// How a field of this type is declared, with `module` before the names that `types.ts` has.
fn spell(ty: &Definition, module: &str) -> String {
    match &ty.form {
        Form::Number(Scalar::Bool) => "boolean".to_owned(),
        Form::Number(scalar) => if scalar.bits() == 64 { "bigint" } else { "number" }.to_owned(),
        Form::Text(_) => "string".to_owned(),
        Form::Option(_, value) if is_option(value) => format!("{{ value: {} }} | null", spell(value, module)),
        Form::Option(_, value) => format!("{} | null", spell(value, module)),
        Form::List(_, _, item) => format!("({})[]", spell(item, module)),
        Form::Struct(_) | Form::Enum(..) => format!("{module}{}", ty.name),
    }
}

/// Inside an option, one is wrapped so that its null can be told from the outer one's.
fn is_option(ty: &Definition) -> bool {
    matches!(ty.form, Form::Option(..))
}

/// The members of a variant's struct, if they can stand beside its `kind`. Any other value is under `value`.
fn flattened(variant: &Variant) -> Option<&[Member]> {
    let Form::Struct(members) = &variant.value.as_ref()?.form else { return None };
    (!members.is_empty() && members.iter().all(|member| member.name != "kind")).then_some(members)
}

fn types(model: &Model) -> String {
    let mut text = HEAD.to_owned();
    for ty in &model.definitions {
        let body = match &ty.form {
            Form::Struct(members) if members.is_empty() => " Record<string, never>".to_owned(),
            Form::Struct(members) => {
                let member = |it: &Member| {
                    format!(
                        "{}  {}: {};\n",
                        comment("  ", &it.doc),
                        it.name.to_lower_camel_case(),
                        spell(&it.ty, "")
                    )
                };
                format!(" {{\n{}}}", String::from_iter(members.iter().map(member)))
            }
            Form::Enum(_, variants) => String::from_iter(variants.iter().map(|variant| {
                let Variant { name, doc, value, .. } = variant;
                let spelling = match value {
                    None if ty.constants().is_some() => format!("\"{name}\""),
                    None => format!("{{ kind: \"{name}\" }}"),
                    Some(value) if flattened(variant).is_some() => {
                        format!("({{ kind: \"{name}\" }} & {})", value.name)
                    }
                    Some(value) => format!("{{ kind: \"{name}\"; value: {} }}", spell(value, "")),
                };
                format!("\n{}  | {spelling}", comment("  ", doc))
            })),
            _ => continue,
        };
        _ = writeln!(text, "{}export type {} ={body};\n", comment("", &ty.doc), ty.name);
    }
    let [input, message] = [1, 2].map(|root| spell(&model.roots[root], ""));
    let codes = Types::results().iter().filter(|(.., value)| *value < 0);
    let codes =
        String::from_iter(codes.map(|(name, doc, _)| format!("\n{}  | \"{name}\"", comment("  ", doc))));
    _ = writeln!(text, "/** A player's intent for one tick. */\nexport type GameInput = {input};\n");
    _ = writeln!(
        text,
        "/** What client and game tell each other. */\nexport type GameMessage = {message};\n"
    );
    text + &format!("/** Why a call of the library has failed. */\nexport type CallError ={codes};\n")
}

/// A `Layout` for each type, made of those in `memory.ts`.
fn layout(model: &Model) -> String {
    let mut text =
        format!("{HEAD}import * as m from \"./memory.js\";\nimport type * as t from \"./types.js\";\n\n");
    for ty in &model.definitions {
        let (name, size, spelling) = (&ty.name, ty.size, spell(ty, "t."));
        let made = match &ty.form {
            Form::Number(Scalar::Bool) => "m.boolean".to_owned(),
            Form::Number(Scalar::Fixed | Scalar::Angle) => "m.double".to_owned(),
            Form::Number(scalar) if scalar.raw_of(u64::MAX) < 0 => format!("m.int{}", scalar.bits()),
            Form::Number(scalar) => format!("m.uint{}", scalar.bits()),
            Form::Text(Count::Any) => "m.string".to_owned(),
            Form::Text(count) => format!("m.text({})", count.most()),
            Form::Option(offset, value) if is_option(value) => {
                format!("m.option({size}, {offset}, m.wrapped(of{}))", value.name)
            }
            Form::Option(offset, value) => format!("m.option({size}, {offset}, of{})", value.name),
            Form::List(Count::Any, _, item) => format!("m.vec(of{})", item.name),
            Form::List(Count::Exactly(count), _, item) => {
                format!("m.array({size}, {count}, of{})", item.name)
            }
            Form::List(Count::AtMost(most), offset, item) => {
                format!("m.list({size}, {most}, {offset}, of{})", item.name)
            }
            Form::Struct(members) => {
                let writes = String::from_iter(members.iter().map(|it| write_member(it, 0)));
                let write = if members.is_empty() {
                    "() {}".to_owned()
                } else {
                    format!("(memory, at, value, path) {{\n{writes}  }}")
                };
                let read = if members.is_empty() {
                    "() => ({})".to_owned()
                } else {
                    format!("(memory, at) => ({{ {} }})", read_members(members, 0))
                };
                format!("{{\n  size: {size},\n  read: {read},\n  write{write},\n}}")
            }
            Form::Enum(_, variants) if ty.constants().is_some() => {
                format!("m.constants({})", json!(Vec::from_iter(variants.iter().map(|it| &it.name))))
            }
            Form::Enum(offset, variants) => {
                format!(
                    "m.union<{spelling}>({size}, [\n{}])",
                    String::from_iter(variants.iter().map(|it| variant(it, *offset)))
                )
            }
        };
        _ = writeln!(text, "export const of{name}: m.Layout<{spelling}> = {made};\n");
    }
    let Model { game, prefix, abi_version, schema_hash, roots, .. } = model;
    let errors = Types::results().iter().filter(|(.., value)| *value < 0);
    let errors = String::from_iter(errors.map(|(name, _, value)| format!("[{value}, \"{name}\"], ")));
    let (game, sizes) = (json!(game), json!(Vec::from_iter(roots.iter().map(|it| it.size))));
    _ = writeln!(
        text,
        "export const input = of{};\nexport const message = of{};",
        roots[1].name, roots[2].name
    );
    _ = writeln!(text, "export const errors = new Map<number, t.CallError>([{errors}]);");
    text + &format!(
        "export const build = {{ prefix: \"{prefix}\", abiVersion: {abi_version}, name: {game}, schemaHash: {schema_hash:#x}n, sizes: {sizes} }};\n"
    )
}

fn read_members(members: &[Member], offset: usize) -> String {
    let read = |it: &Member| {
        format!(
            "{}: of{}.read(memory, at + {})",
            it.name.to_lower_camel_case(),
            it.ty.name,
            offset + it.offset
        )
    };
    Vec::from_iter(members.iter().map(read)).join(", ")
}

fn write_member(member: &Member, offset: usize) -> String {
    let (name, at) = (member.name.to_lower_camel_case(), offset + member.offset);
    format!("    of{}.write(memory, at + {at}, value.{name}, `${{path}}.{name}`);\n", member.ty.name)
}

fn variant(variant: &Variant, offset: usize) -> String {
    let kind = &variant.name;
    let Some(value) = &variant.value else {
        return format!("  {{ kind: \"{kind}\", read: () => ({{ kind: \"{kind}\" }}), write() {{}} }},\n");
    };
    let (of, at) = (format!("of{}", value.name), format!("at + {offset}"));
    let (read, written) = match flattened(variant) {
        Some(members) => (read_members(members, offset), "value, path"),
        None => (format!("value: {of}.read(memory, {at})"), "value.value, `${path}.value`"),
    };
    format!(
        "  {{\n    kind: \"{kind}\",\n    read: (memory, at) => ({{ kind: \"{kind}\", {read} }}),\n    \
         write: (memory, at, value, path) => value.kind === \"{kind}\" && {of}.write(memory, {at}, {written}),\n  }},\n"
    )
}
