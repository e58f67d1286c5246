use super::spelling::SPELLING;
use crate::{
    runs,
    sql::{Abilities, Dialect, Guard, Move, Query, Range, RangeMoves, Spelling},
};

pub struct Sqlite;

/// A deferred transaction that starts to write fails at once if another has written since it began.
const BEGIN: &str = "BEGIN IMMEDIATE";

impl Dialect for Sqlite {
    fn spelling(&self) -> &'static Spelling {
        &SPELLING
    }

    fn abilities(&self) -> Abilities {
        Abilities {
            has_one_writer: true,
            chains_writes: false,
            has_returning: true,
            keeps_plans: false,
            may_be_pooled: false,
            may_be_captured: false,
        }
    }

    fn migrations(&self) -> &'static [&'static str] {
        &[include_str!("migrations/1.sql"), include_str!("migrations/2.sql")]
    }

    fn begin_migration(&self) -> &'static str {
        BEGIN
    }

    fn begin(&self, _: Option<Guard>) -> String {
        BEGIN.into()
    }

    fn begin_handler(&self, _: Guard, _: usize) -> String {
        BEGIN.into()
    }

    fn move_by_ranges(&self, moves: Vec<Move>, pays: &dyn Fn(usize) -> bool) -> RangeMoves {
        runs::move_by_ranges(&moves, pays)
    }

    fn read_ranges(&self, ranges: &[Range], limit: usize) -> Vec<Query> {
        let query = Query::new(
            "read lanes' messages",
            "SELECT @columns FROM @lookup(@messages, t.position IN (
                 SELECT position FROM @messages WHERE lane = b.lane AND position BETWEEN b.head AND b.tail
                 ORDER BY position LIMIT $1))",
        );
        vec![query.bind(limit).batch(Range::batch(ranges))]
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sql::{Batch, Names, Rendered};

    fn render(query: Query) -> Result<String, String> {
        let mut out = Rendered::default();
        query.render(&SPELLING, &Names::default(), &mut out).map(|()| out.sql).map_err(|error| error.to_string())
    }

    #[test]
    fn words_take_arguments_and_nest() {
        let query = Query::new("test", "SELECT @greatest(f($1, ')'), @more) FROM @letters, @base_due").bind(1_i64);
        let sql = render(query.define("more", "@text($1)"));
        assert_eq!(sql.unwrap(), r#"SELECT max(f(?, ')'), CAST(? AS TEXT)) FROM "outbox_dead_letters", outbox_due"#);
    }

    #[test]
    fn a_mistake_in_a_template_is_an_error() {
        let query = |template| Query::new("test", template);
        for (query, cause) in [
            (query("SELECT $1, $3").bind(1_i64), "no value for $3"),
            (query("SELECT $2").bind(1_i64).bind(2_i64), "does not use $1"),
            (query("SELECT 1 FROM @lane"), "unknown word @lane"),
            (query("SELECT @greatest(1)"), "2 arguments"),
            (query("SELECT 1 FROM @batch"), "no batch"),
            (query("SELECT 1").batch(Batch::default()), "does not use its batch"),
        ] {
            assert!(render(query).unwrap_err().contains(cause), "{cause}");
        }
    }
}
