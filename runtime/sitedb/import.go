package sitedb

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"time"

	"golang.org/x/text/encoding/htmlindex"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/sojourn-agents/sojourn/runtime/sitedb/internal/sqltext"
	"github.com/sojourn-agents/sojourn/runtime/sitedb/internal/tabular"
)

// ImportOptions settle what a file does not show. The zero value suits most files.
type ImportOptions struct {
	Name      string // the file's name, for its extension
	Format    string // "csv", "tsv" or "jsonl"
	Delimiter rune
	Encoding  string // such as "windows-1252"; otherwise UTF-8, or as a byte-order mark says
	Decimal   string // "." or ","
	Dates     string // "dmy", "mdy", or "text" to keep them as they are written

	// Progress is told, a few times a second, the rows loaded and how far through
	// the file's bytes the work is.
	Progress func(rows, bytes int64)
}

// Imported describes a finished import.
type Imported struct {
	Rows    int64
	Created bool // the table is new
	Columns []Column
	Notes   []string // what was left out or respelled
}

// Import loads a file into a table, which it makes if need be. It loads every row or none.
func (db *DB) Import(ctx context.Context, table string, r io.Reader, o ImportOptions) (Imported, error) {
	who := db.caller(owner)
	if err := who.overlay.checkWrite(db.config, table); err != nil {
		return Imported{}, err
	}
	// The file is read whole before the database is locked, however slowly it comes.
	spool, err := os.CreateTemp("", "sojourn-import-")
	if err != nil {
		return Imported{}, err
	}
	_ = os.Remove(spool.Name()) // at once where the system allows, so that a crash leaves nothing
	defer func() {
		_ = spool.Close()
		_ = os.Remove(spool.Name())
	}()
	size, err := decode(spool, r, o.Encoding)
	if err != nil {
		return Imported{}, err
	}
	job := &importJob{ctx: ctx, db: db, who: who, size: size, progress: o.Progress, reported: time.Now()}
	job.file, err = tabular.Survey(ctx, io.NewSectionReader(spool, 0, size),
		tabular.Options{Name: o.Name, Format: o.Format, Delimiter: o.Delimiter, Decimal: o.Decimal, Dates: o.Dates},
		func(bytes int64) { job.report(0, bytes/surveyShare) })
	if err == nil {
		err = db.update(ctx, writing, commandPatience, func(tx *Tx) error { return job.load(tx, table) })
	}
	if err != nil {
		return Imported{}, err
	}
	return job.result, nil
}

func decode(to io.Writer, from io.Reader, name string) (int64, error) {
	var decoder transform.Transformer = transform.Nop
	if name != "" {
		encoding, err := htmlindex.Get(name)
		if err != nil {
			return 0, fmt.Errorf("no encoding %q; try utf-8, utf-16le, windows-1252, shift_jis or gbk", name)
		}
		if encoding != unicode.UTF8 { // whose decoder would replace bad bytes silently
			decoder = encoding.NewDecoder()
		}
	}
	source, buffered := bufio.NewReaderSize(from, 256<<10), bufio.NewWriterSize(to, 256<<10)
	const bom = "\uFEFF"
	if head, err := source.Peek(len(bom)); err != nil && !errors.Is(err, io.EOF) {
		return 0, err
	} else if string(head) == bom { // BOMOverride would replace bad bytes silently
		_, _ = source.Discard(len(bom))
		decoder = transform.Nop
	}
	size, err := io.Copy(buffered, transform.NewReader(source, unicode.BOMOverride(decoder)))
	return size, cmp.Or(err, buffered.Flush())
}

// surveyShare is the part of the work, one in so many, that the first pass is.
const surveyShare = 4

type importJob struct {
	ctx      context.Context
	db       *DB
	who      caller
	file     *tabular.File
	size     int64
	fits     []func(tabular.Cell) (Value, error) // by column
	result   Imported
	progress func(rows, bytes int64)
	reported time.Time
}

func (j *importJob) report(rows, bytes int64) {
	if j.progress != nil && time.Since(j.reported) > 200*time.Millisecond {
		j.reported = time.Now()
		j.progress(rows, bytes)
	}
}

func (j *importJob) load(tx *Tx, name string) error {
	tx.Notify()
	schema, err := tx.Schema()
	if err != nil {
		return err
	}
	var native string
	if table := schema.Table(name); table != nil {
		native, err = table.Native, j.match(table)
	} else {
		native, err = j.create(tx, name)
	}
	if err != nil {
		return err
	}
	j.result.Rows, j.result.Notes = j.file.Rows, j.file.Notes
	if err := j.insert(tx, native); err != nil {
		return err
	}
	return tx.inner.audit(j.who)
}

var (
	sqliteTypeNames   = map[tabular.Kind]string{tabular.Integer: "INTEGER", tabular.Real: "REAL", tabular.Numeric: "NUMERIC"}
	postgresTypeNames = map[tabular.Kind]string{tabular.Integer: "bigint", tabular.Real: "double precision", tabular.Numeric: "numeric"}
)

func (j *importJob) create(tx *Tx, name string) (native string, err error) {
	if !j.db.config.exposes(name) {
		return "", fmt.Errorf("table %s is not in --expose", name)
	}
	typeNames := sqliteTypeNames
	if j.db.Postgres() {
		typeNames = postgresTypeNames
	}
	var definitions []string
	for _, c := range j.file.Columns {
		if err := j.file.Settle(c, false); err != nil {
			return "", err
		}
		typeName := cmp.Or(typeNames[c.Kind], "TEXT")
		if c.Kind == tabular.Null && !j.db.Postgres() {
			typeName = "" // later rows may turn out to be numbers, or codes
			if j.file.Rows > 0 {
				j.file.Notes = append(j.file.Notes, fmt.Sprintf("column %s is empty, so it has no type; to choose one, create the table first", c.Name))
			}
		}
		definitions = append(definitions, strings.TrimSpace(QuoteName(c.Name)+" "+typeName))
		j.result.Columns = append(j.result.Columns, Column{Name: c.Name, Type: typeName, Affinity: AffinityOf(typeName), Collation: "BINARY"})
		j.fits = append(j.fits, nil)
	}
	j.result.Created, native = true, QuoteName(name)
	create := sqltext.Statement{Verb: "CREATE", SQL: fmt.Sprintf("CREATE TABLE %s (%s)", native, strings.Join(definitions, ", "))}
	_, err = tx.inner.run(j.ctx, create, nil, j.who, nil)
	return native, err
}

// rowBatch is rows on their way from the goroutine that parses to the one that inserts.
type rowBatch struct {
	values []Value
	bytes  int64 // of the file, read so far
}

const valuesPerBatch = 8192

func (j *importJob) insert(tx *Tx, native string) error {
	ctx, stop := context.WithCancel(j.ctx)
	defer stop()
	full, spare := make(chan rowBatch, 4), make(chan []Value, 8)
	var parseErr error
	go func() {
		defer close(full)
		parseErr = j.parse(ctx, full, spare)
	}()
	finish := func() {
		stop()
		for range full {
		}
	}
	defer finish()

	var rows int64
	err := tx.inner.insert(native, columnNames(j.result.Columns), func(yield func([]Value) bool) {
		for batch := range full {
			for row := range slices.Chunk(batch.values, len(j.fits)) {
				if rows++; !yield(row) {
					return
				}
			}
			j.report(rows, (j.size+(surveyShare-1)*batch.bytes)/surveyShare)
			select {
			case spare <- batch.values[:0]:
			default:
			}
		}
	}, j.who)
	finish()
	if blamed, ok := errors.AsType[*rowError](err); ok {
		return fmt.Errorf("line %d: %w", j.lineOf(blamed.index), blamed.error)
	}
	return cmp.Or(err, parseErr)
}

func (j *importJob) parse(ctx context.Context, full chan<- rowBatch, spare <-chan []Value) error {
	var batch rowBatch
	err := j.file.Read(ctx, func(bytes int64) { batch.bytes = bytes }, func(line int, row []tabular.Cell) (err error) {
		for i := range row {
			v := valueOf(&row[i])
			if j.fits[i] != nil {
				if v, err = j.fits[i](row[i]); err != nil {
					return fmt.Errorf("line %d: %w", line, err)
				}
			}
			batch.values = append(batch.values, v)
		}
		if len(batch.values) >= valuesPerBatch {
			full <- batch
			select {
			case batch.values = <-spare:
			default:
				batch.values = make([]Value, 0, len(batch.values))
			}
		}
		return nil
	})
	if err == nil {
		full <- batch
	}
	return err
}

// lineOf finds where a row, counted from 0, starts in the file.
func (j *importJob) lineOf(index int64) (found int) {
	_ = j.file.Read(j.ctx, func(int64) {}, func(line int, _ []tabular.Cell) error {
		if found, index = line, index-1; index < 0 {
			return io.EOF
		}
		return nil
	})
	return found
}
