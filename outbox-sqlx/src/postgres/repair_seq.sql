-- Makes `seq` count one by one, from above every row. Rows that got their numbers while it did not are numbered
-- again, in the order of their times. Producers wait meanwhile.
DO $$
DECLARE
    counter regclass := pg_get_serial_sequence('@outbox', 'seq');
    is_misordered boolean := (SELECT seqcache <> 1 OR seqincrement < 0 FROM pg_sequence WHERE seqrelid = counter);
    drawn bigint;
    highest record;
    one record;
BEGIN
    LOCK TABLE @outbox IN EXCLUSIVE MODE;
    IF is_misordered THEN
        EXECUTE format('ALTER SEQUENCE %s CACHE 1 INCREMENT 1', counter);
    END IF;
    EXECUTE format('SELECT last_value - (NOT is_called)::int FROM %s', counter) INTO drawn;
    SELECT seq, created_at INTO highest FROM @outbox ORDER BY seq DESC LIMIT 1;
    IF highest.seq > drawn THEN
        PERFORM setval(counter, highest.seq);
        is_misordered := is_misordered OR EXISTS (SELECT FROM @outbox WHERE seq <= drawn AND created_at > highest.created_at);
    END IF;
    IF is_misordered THEN
        FOR one IN SELECT seq FROM @outbox ORDER BY created_at, seq LOOP
            UPDATE @outbox SET seq = DEFAULT WHERE seq = one.seq;
        END LOOP;
    END IF;
END $$
