//! Writes a type's C definition and works out its layout in one pass, so that the two cannot differ.

use std::collections::{BTreeMap, BTreeSet};

use tickmesh_sim::schema::reflect::{Count, Field, Number, Record, Scalar, Type};

use super::{Form, Layout, Member, range_text};
use crate::syntax::{comment, member_name, snake_case};
use crate::types::{field, record};

/// A type as C spells it: `before name after`.
struct Spelling {
    before: String,
    after: String,
    /// Stands for it in the name of a container: the `u8` of `Option_u8`.
    label: String,
}

impl Spelling {
    fn plain(name: &str, label: &str) -> Self {
        Self { before: format!("{name} "), after: String::new(), label: label.to_owned() }
    }

    fn declare(&self, name: &str) -> String {
        format!("{}{name}{}", self.before, self.after)
    }
}

type Defined = Result<(Layout, Spelling), String>;

/// A struct whose members are being placed.
struct Body {
    size: usize,
    align: usize,
    text: String,
}

impl Body {
    fn new() -> Self {
        Self { size: 0, align: 1, text: String::new() }
    }

    fn starting_with<T>(declaration: &str) -> Self {
        Self { size: size_of::<T>(), align: align_of::<T>(), text: format!("    {declaration};\n") }
    }

    /// Returns the member's offset.
    fn add(&mut self, (size, align): (usize, usize), doc: &str, declaration: &str) -> usize {
        let offset = self.size.next_multiple_of(align);
        (self.size, self.align) = (offset + size, self.align.max(align));
        self.text += &format!("{}    {declaration};\n", comment("    ", doc));
        offset
    }
}

pub struct Definer {
    prefix: String,
    text: String,
    /// The definition of each name so far.
    names: BTreeMap<String, String>,
    /// The names that were defined with all their fields, once `unsent` ones are being left out.
    whole: Option<BTreeSet<String>>,
    /// The first type called `Unit`.
    unit: Option<Type>,
}

impl Definer {
    pub fn new(prefix: &str) -> Self {
        Self {
            prefix: prefix.to_owned(),
            text: String::new(),
            names: BTreeMap::new(),
            whole: None,
            unit: None,
        }
    }

    /// Leaves `unsent` fields out of the types that are new from here on. In a message, they are sent.
    pub fn hide_unsent(&mut self) {
        self.whole = Some(self.names.keys().cloned().collect());
    }

    pub fn finish(self) -> String {
        self.text
    }

    pub fn layout(&mut self, ty: &Type) -> Result<Layout, String> {
        self.define(ty).map(|(layout, _)| layout)
    }

    /// Defines a type, and a second name for it. An array gets a struct around it, to be passed like the rest.
    pub fn alias(&mut self, name: &str, doc: &str, ty: &Type) -> Result<Layout, String> {
        match self.define(ty)? {
            (Layout { form: Form::Text(_) | Form::Items { count: Count::Exactly(_), .. }, .. }, _) => {
                self.layout(&Type::Struct(record(name, doc, vec![field("value", "", ty.clone())])))
            }
            (layout, spelling) => self.typedef(name, doc, &spelling).map(|_| layout),
        }
    }

    fn define(&mut self, ty: &Type) -> Defined {
        // `()` is called `Unit`, as a game's own type may be. Whichever comes second gets an underscore.
        if let Type::Struct(Record { name, .. }) | Type::Enum { name, .. } = ty
            && name == "Unit"
            && self.unit.get_or_insert_with(|| ty.clone()) != ty
        {
            let mut renamed = ty.clone();
            if let Type::Struct(Record { name, .. }) | Type::Enum { name, .. } = &mut renamed {
                name.push('_');
            }
            return self.define(&renamed);
        }
        match ty {
            Type::Number(number) => Ok(define_number(*number)),
            Type::Vec3(axis) => {
                let mut body = Body::new();
                let members = ["x", "y", "z"].map(|name| {
                    let (layout, spelling) = define_number(*axis);
                    let offset = body.add((layout.size, layout.align), "", &spelling.declare(name));
                    Member { path: format!(".{name}"), offset, layout }
                });
                self.close("vec3", "A point or a direction, with z up.", body, Form::Struct(members.into()))
            }
            Type::Struct(Record { name, doc, fields }) => match sole_field(fields) {
                Some(Field { ty, .. }) => {
                    let (layout, inner) = self.define(ty)?;
                    Ok((layout, self.typedef(name, &format!("{doc}{}", note(ty)), &inner)?))
                }
                None => self.define_struct(name, doc, fields),
            },
            Type::Enum { name, doc, variants } => self.define_enum(name, doc, variants),
            Type::Option(value) => {
                let ((value, spelling), mut body) =
                    (self.define(value)?, Body::starting_with::<bool>("bool present"));
                let offset = body.add((value.size, value.align), "", &spelling.declare("value"));
                let form = Form::Option { offset, value: value.into() };
                self.close(&format!("Option_{}", spelling.label), "", body, form)
            }
            Type::List(count, item) => self.define_list(*count, item),
            Type::Text(Count::Any) => {
                let spelling =
                    Spelling { before: "const char *".to_owned(), ..Spelling::plain("", "String") };
                Ok((Layout::of::<*const u8>(Form::String), spelling))
            }
            Type::Text(count) => {
                let (most, size) = (count.most(), count.most() + 1);
                let spelling = Spelling {
                    after: format!("[{size}]"),
                    ..Spelling::plain("char", &format!("Text{most}"))
                };
                Ok((Layout { size, align: 1, form: Form::Text(most) }, spelling))
            }
            Type::Opaque(name) => {
                Err(format!("`{name}` implements `Data` by hand, so it needs `Data::reflect` too"))
            }
        }
    }

    fn define_struct(&mut self, name: &str, doc: &str, fields: &[Field]) -> Defined {
        let hides = self.whole.as_ref().is_some_and(|whole| !whole.contains(name));
        let (mut body, mut members) = (Body::new(), Vec::new());
        for field in fields {
            let (member, mut offset) = (member_name(&field.name), 0);
            let layout = if hides && field.unsent {
                // Nothing of it is shown, but it must be possible to pass over it.
                Self::new("").define(&field.ty)?;
                Layout::of::<()>(Form::Hidden(field.ty.clone()))
            } else {
                let (layout, spelling) = self.define(&field.ty)?;
                let owner = if field.owner { " Known only of the player's own avatar." } else { "" };
                let doc = format!("{}{}{owner}", field.doc, note(&field.ty));
                offset = body.add((layout.size, layout.align), &doc, &spelling.declare(&member));
                layout
            };
            members.push(Member { path: format!(".{member}"), offset, layout });
        }
        if body.size == 0 {
            body = Body::starting_with::<u8>("uint8_t unused");
        }
        self.close(name, doc, body, Form::Struct(members))
    }

    /// An enum without fields is a C enum. Any other is a struct of such an enum and a union.
    fn define_enum(&mut self, name: &str, doc: &str, variants: &[Record]) -> Defined {
        let (mut members, mut union) = (Vec::new(), String::new());
        for Record { name: variant, doc, fields } in variants {
            let member = member_name(&snake_case(variant));
            let (defined, note) = match sole_field(fields) {
                _ if fields.is_empty() => (None, String::new()),
                Some(field) => (Some(self.define(&field.ty)?), note(&field.ty)),
                None => (
                    Some(self.define_struct(&format!("{name}_{variant}_fields"), doc, fields)?),
                    String::new(),
                ),
            };
            let layout = defined.map_or(Layout::of::<()>(Form::Struct(Vec::new())), |(layout, spelling)| {
                union += &format!("{}        {};\n", comment("        ", &note), spelling.declare(&member));
                layout
            });
            members.push(Member { path: format!(".as.{member}"), offset: 0, layout });
        }
        let constants = variants.iter().enumerate().map(|(tag, variant)| {
            format!("{}    {}_{name}_{} = {tag}", comment("    ", &variant.doc), self.prefix, variant.name)
        });
        let constants = constants.collect::<Vec<_>>().join(",\n") + "\n";
        if union.is_empty() {
            let spelling = self.compound("enum", name, doc, &constants)?;
            return Ok((Layout::of::<i32>(Form::Enum(members)), spelling));
        }
        let tag = self.compound("enum", &format!("{name}_tag"), "", &constants)?;
        let mut body = Body::starting_with::<i32>(&tag.declare("tag"));
        let (size, align) = (members.iter())
            .fold((0, 1), |(size, align), it| (it.layout.size.max(size), it.layout.align.max(align)));
        let offset = body.add((size, align), "", &format!("union {{\n{union}    }} as"));
        members.iter_mut().for_each(|member| member.offset = offset);
        self.close(name, doc, body, Form::Enum(members))
    }

    fn define_list(&mut self, count: Count, item: &Type) -> Defined {
        let (item, Spelling { before, after, label }) = self.define(item)?;
        // C has no empty arrays.
        let (most, room) = (count.most(), count.most().max(1));
        match count {
            Count::Exactly(_) => {
                let (size, align) = (item.size * room, item.align);
                let (after, label) = (format!("[{room}]{after}"), format!("Array{most}_{label}"));
                let form = Form::Items { count, offset: 0, item: item.into() };
                Ok((Layout { size, align, form }, Spelling { before, after, label }))
            }
            Count::AtMost(_) => {
                let mut body = Body::starting_with::<u32>("uint32_t count");
                let offset =
                    body.add((item.size * room, item.align), "", &format!("{before}items[{room}]{after}"));
                let form = Form::Items { count, offset, item: item.into() };
                self.close(&format!("List{most}_{label}"), "", body, form)
            }
            Count::Any => {
                // Before C23, a pointer to an array does not convert to a pointer to a constant one.
                let pointer = match item.form {
                    Form::Text(_) | Form::Items { count: Count::Exactly(_), .. } => "(*items)",
                    _ => "const *items",
                };
                let mut body = Body::starting_with::<*const u8>(&format!("{before}{pointer}{after}"));
                body.add((size_of::<usize>(), align_of::<usize>()), "", "size_t count");
                self.close(&format!("Vec_{label}"), "", body, Form::Vec(item.into()))
            }
        }
    }

    fn close(&mut self, name: &str, doc: &str, body: Body, form: Form) -> Defined {
        let layout = Layout { size: body.size.next_multiple_of(body.align), align: body.align, form };
        Ok((layout, self.compound("struct", name, doc, &body.text)?))
    }

    fn compound(&mut self, keyword: &str, name: &str, doc: &str, inside: &str) -> Result<Spelling, String> {
        let definition = format!("{keyword} {}_{name} {{\n{inside}}}", self.prefix);
        self.typedef(name, doc, &Spelling::plain(&definition, ""))
    }

    fn typedef(&mut self, name: &str, doc: &str, meaning: &Spelling) -> Result<Spelling, String> {
        let full_name = format!("{}_{name}", self.prefix);
        let definition = format!("{}typedef {};\n\n", comment("", doc), meaning.declare(&full_name));
        match self.names.insert(name.to_owned(), definition.clone()) {
            None => self.text += &definition,
            Some(earlier) if earlier == definition => {}
            Some(_) => {
                return Err(format!(
                    "two different types are called `{name}`, and C has no modules: rename one"
                ));
            }
        }
        Ok(Spelling::plain(&full_name, name))
    }
}

/// The field of a tuple of one, which C gets without a struct around it.
fn sole_field(fields: &[Field]) -> Option<&Field> {
    fields.first().filter(|field| fields.len() == 1 && field.name == "0" && !field.unsent)
}

fn define_number(number: Number) -> (Layout, Spelling) {
    let form = Form::Number(number);
    let (layout, name, label) = match number.scalar {
        Scalar::Bool => (Layout::of::<bool>(form), "bool", "bool"),
        Scalar::U8 => (Layout::of::<u8>(form), "uint8_t", "u8"),
        Scalar::U16 => (Layout::of::<u16>(form), "uint16_t", "u16"),
        Scalar::U32 => (Layout::of::<u32>(form), "uint32_t", "u32"),
        Scalar::U64 => (Layout::of::<u64>(form), "uint64_t", "u64"),
        Scalar::I8 => (Layout::of::<i8>(form), "int8_t", "i8"),
        Scalar::I16 => (Layout::of::<i16>(form), "int16_t", "i16"),
        Scalar::I32 => (Layout::of::<i32>(form), "int32_t", "i32"),
        Scalar::I64 => (Layout::of::<i64>(form), "int64_t", "i64"),
        Scalar::Fixed => (Layout::of::<f64>(form), "double", "Fixed"),
        Scalar::Angle => (Layout::of::<f64>(form), "double", "Angle"),
        Scalar::EntityId => (Layout::of::<u64>(form), "uint64_t", "EntityId"),
        Scalar::Tick => (Layout::of::<u64>(form), "uint64_t", "Tick"),
        Scalar::Group => (Layout::of::<u32>(form), "uint32_t", "Group"),
    };
    (layout, Spelling::plain(name, label))
}

/// What the C type does not say of a value, to follow its doc comment.
fn note(ty: &Type) -> String {
    match ty {
        Type::Number(Number { scalar: Scalar::Angle, .. }) => " In radians, from +x towards +y.".to_owned(),
        Type::Number(number) | Type::Vec3(number)
            if number.limits() != Number::plain(number.scalar).limits() =>
        {
            format!(" Ranges {}.", range_text(*number))
        }
        Type::Option(inner) | Type::List(_, inner) => note(inner),
        _ => String::new(),
    }
}
