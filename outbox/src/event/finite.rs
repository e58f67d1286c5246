//! A walk over a value that finds what JSON cannot hold: NaN, infinity, and nesting too deep to read back.

use serde::ser::{self, Error as _, Serialize};
use serde_json::Error;

/// serde_json's limit when it reads.
const DEEPEST: usize = 128;

pub fn check(value: &impl Serialize) -> Result<(), Error> {
    value.serialize(Walk { field: None, depth: 0 })
}

#[derive(Clone, Copy)]
struct Walk {
    field: Option<&'static str>,
    depth: usize,
}

impl Walk {
    fn descend(self) -> Result<Self, Error> {
        if self.depth >= DEEPEST {
            return Err(Error::custom(format!("it nests deeper than the {DEEPEST} levels that can be read back")));
        }
        Ok(Self { depth: self.depth + 1, ..self })
    }
}

macro_rules! leaves {
    ($($method:ident($($argument:ty),*))*) => {$(
        fn $method(self, $(_: $argument),*) -> Result<(), Error> {
            Ok(())
        }
    )*};
}

macro_rules! branches {
    ($($method:ident($($argument:ty),*))*) => {$(
        fn $method(self, $(_: $argument),*) -> Result<Self, Error> {
            self.descend()
        }
    )*};
}

type Name = &'static str;

impl ser::Serializer for Walk {
    type Ok = ();
    type Error = Error;
    type SerializeSeq = Self;
    type SerializeTuple = Self;
    type SerializeTupleStruct = Self;
    type SerializeTupleVariant = Self;
    type SerializeMap = Self;
    type SerializeStruct = Self;
    type SerializeStructVariant = Self;

    leaves! {
        serialize_bool(bool) serialize_char(char) serialize_str(&str) serialize_bytes(&[u8])
        serialize_i8(i8) serialize_i16(i16) serialize_i32(i32) serialize_i64(i64) serialize_i128(i128)
        serialize_u8(u8) serialize_u16(u16) serialize_u32(u32) serialize_u64(u64) serialize_u128(u128)
        serialize_none() serialize_unit() serialize_unit_struct(Name) serialize_unit_variant(Name, u32, Name)
    }

    branches! {
        serialize_seq(Option<usize>) serialize_map(Option<usize>) serialize_tuple(usize)
        serialize_struct(Name, usize) serialize_tuple_struct(Name, usize)
        serialize_struct_variant(Name, u32, Name, usize) serialize_tuple_variant(Name, u32, Name, usize)
    }

    fn serialize_f32(self, number: f32) -> Result<(), Error> {
        self.serialize_f64(number.into())
    }

    fn serialize_f64(self, number: f64) -> Result<(), Error> {
        if number.is_finite() {
            return Ok(());
        }
        let place = self.field.map_or("it".into(), |field| format!("its field `{field}`"));
        Err(Error::custom(format!("{place} holds {number}, which JSON cannot express")))
    }

    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> Result<(), Error> {
        value.serialize(self)
    }

    fn serialize_newtype_struct<T: Serialize + ?Sized>(self, _: Name, value: &T) -> Result<(), Error> {
        value.serialize(self)
    }

    fn serialize_newtype_variant<T: Serialize + ?Sized>(
        self,
        _: Name,
        _: u32,
        _: Name,
        value: &T,
    ) -> Result<(), Error> {
        value.serialize(self.descend()?)
    }
}

macro_rules! compound {
    ($kind:ident $($method:ident($($field:ident)?))*) => {
        impl ser::$kind for Walk {
            type Ok = ();
            type Error = Error;

            $(fn $method<T: Serialize + ?Sized>(&mut self, $($field: Name,)? value: &T) -> Result<(), Error> {
                $(self.field = Some($field);)?
                value.serialize(*self)
            })*

            fn end(self) -> Result<(), Error> {
                Ok(())
            }
        }
    };
}

compound!(SerializeSeq serialize_element());
compound!(SerializeTuple serialize_element());
compound!(SerializeTupleStruct serialize_field());
compound!(SerializeTupleVariant serialize_field());
compound!(SerializeMap serialize_key() serialize_value());
compound!(SerializeStruct serialize_field(name));
compound!(SerializeStructVariant serialize_field(name));
