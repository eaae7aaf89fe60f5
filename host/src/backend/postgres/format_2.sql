-- Migrates a store from format 1 to format 2. sqlite/format_2.sql describes the tables.

CREATE TABLE migration_steps (class bigint, number bigint, script bytea NOT NULL, PRIMARY KEY (class, number));

CREATE TABLE replaced_schemas (class bigint, hash bigint, version bigint NOT NULL, is_accepted bigint NOT NULL, PRIMARY KEY (class, hash));

CREATE TABLE startup_apps (app text, node text, hash bytea NOT NULL, sequence bigint NOT NULL, PRIMARY KEY (app, node));

-- A node checks the format only when it starts. This constraint rejects a node of an earlier format
-- that tries to rejoin.
DELETE FROM nodes;
ALTER TABLE nodes ADD COLUMN format bigint NOT NULL CHECK (format = 2);

-- A configuration reload can disable these settings at any time, and a session cannot override them.
CREATE FUNCTION check_durability() RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    setting text;
BEGIN
    FOREACH setting IN ARRAY '{fsync,full_page_writes}'::text[] LOOP
        IF current_setting(setting) = 'off' THEN
            RAISE 'PostgreSQL has `%` off, so a crash could lose commits that it has confirmed; turn it on', setting;
        END IF;
    END LOOP;
    RETURN true;
END $$;
