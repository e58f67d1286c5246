use outbox::Error;

/// Where one outbox's tables are. Both parts are checked, since they go into SQL as they are.
#[derive(Debug, Clone, Default)]
pub struct Names {
    pub schema: Option<String>,
    prefix: String,
}

impl Names {
    pub fn set_prefix(&mut self, prefix: &str) -> Result<(), Error> {
        let mut prefix = prefix.trim().to_ascii_lowercase();
        // PostgreSQL cuts names at 63 bytes, and the longest of ours has 31.
        if prefix.len() > 30 || !is_word(&prefix) {
            return Err(Error::Invalid(format!("the table prefix {prefix:?} must be up to 30 letters, digits or `_`")));
        }
        if !prefix.is_empty() && !prefix.ends_with('_') {
            prefix.push('_');
        }
        self.prefix = prefix;
        Ok(())
    }

    pub fn set_schema(&mut self, schema: &str) -> Result<(), Error> {
        let schema = schema.trim();
        if schema.is_empty() || schema.len() > 63 || !is_word(&schema.replace('-', "_")) {
            return Err(Error::Invalid(format!("the schema {schema:?} must be 1 to 63 letters, digits, `_` or `-`")));
        }
        self.schema = Some(schema.into());
        Ok(())
    }

    /// The producers' table, which the other names extend.
    pub fn base(&self) -> String {
        format!("{}outbox", self.prefix)
    }

    /// On MySQL, the expression for the name of the tables' database.
    pub fn database(&self) -> String {
        self.schema.as_ref().map_or("database()".into(), |schema| format!("'{schema}'"))
    }

    /// The tables that each version of the schema adds, by their words in templates.
    const TABLES: [&[&str]; 2] = [
        &["outbox", "messages", "lanes", "letters", "marks", "inbox", "relays", "topology", "state", "schema"],
        &["timers"],
    ];

    /// The words of the tables that this version of the schema has.
    pub fn tables(version: usize) -> impl Iterator<Item = &'static str> {
        Self::TABLES.into_iter().take(version).flatten().copied()
    }

    /// The table for a word of a template: `outbox`, or what follows `outbox_` in its name.
    pub fn table(word: &str) -> Option<&str> {
        Self::tables(usize::MAX).any(|table| table == word).then_some(if word == "letters" {
            "dead_letters"
        } else {
            word
        })
    }

    /// Writes a [table](Self::table)'s quoted name.
    pub fn write(&self, sql: &mut String, quote: &str, table: &str) {
        if let Some(schema) = &self.schema {
            sql.extend([quote, schema, quote, "."]);
        }
        sql.extend([quote, &self.prefix, if table == "outbox" { "" } else { "outbox_" }, table, quote]);
    }
}

fn is_word(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
        && !text.starts_with(|c: char| c.is_ascii_digit())
}
