package sitedb

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"regexp"
	"slices"
	"strconv"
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
		decoder = encoding.NewDecoder()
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

var nameSeparators = strings.NewReplacer(" ", "", "_", "", "-", "")

// match pairs the file's columns with those of a table that exists.
func (j *importJob) match(table *Table) error {
	loose := func(name string) string { return nameSeparators.Replace(strings.ToLower(name)) }
	for _, c := range j.file.Columns {
		target := table.Column(c.Name)
		if i := slices.IndexFunc(table.Columns, func(t Column) bool { return loose(t.Name) == loose(c.Name) }); target == nil && i >= 0 {
			target = &table.Columns[i]
		}
		if target == nil {
			return fmt.Errorf("table %s has no column %q; it has %s", table.Name, c.Name, strings.Join(columnNames(table.Columns), ", "))
		}
		if slices.Contains(j.result.Columns, *target) {
			return fmt.Errorf("two of the file's columns are for %s", target.Name)
		}
		if err := j.file.Settle(c, target.Affinity == AffinityText); err != nil {
			return err
		}
		if dateTypes.MatchString(target.Type) && (c.Kind == tabular.Integer || c.Kind == tabular.Real) {
			j.file.Notes = append(j.file.Notes, fmt.Sprintf(
				"column %s is %s, but the file has numbers; if they are a spreadsheet's dates, format them as dates before saving", target.Name, target.Type))
		}
		j.result.Columns, j.fits = append(j.result.Columns, *target), append(j.fits, fitTo(*target, c, j.db.Postgres()))
	}
	return nil
}

func valueOf(c *tabular.Cell) Value {
	switch c.Kind {
	case tabular.Integer:
		return Int(c.Int)
	case tabular.Real:
		return Float(c.Float)
	case tabular.Text:
		return Text(c.Text)
	}
	return Value{}
}

var (
	numberTypes  = regexp.MustCompile(`(?i)int|real|floa|doub|num|dec`)
	dateTypes    = regexp.MustCompile(`(?i)date|timestamp`)
	decimalScale = regexp.MustCompile(`^numeric\(\d+,(\d+)\)$`)
	zonedTime    = regexp.MustCompile(`:\d\d(\.\d+)? ?[-+]\d\d(:?\d\d)?$`)
)

// fitTo converts cells for an existing column, refusing those that it would change.
func fitTo(target Column, source *tabular.Column, postgres bool) func(tabular.Cell) (Value, error) {
	numeric := target.Affinity != AffinityText && target.Affinity != AffinityBlob
	onlyNumbers := numeric && numberTypes.MatchString(target.Type) // not DATE or BOOLEAN
	boolean := strings.HasPrefix(FoldName(target.Type), "bool")
	scale := math.MaxInt
	if m := decimalScale.FindStringSubmatch(target.Type); postgres && m != nil {
		scale, _ = strconv.Atoi(m[1])
	}
	return func(cell tabular.Cell) (Value, error) {
		if cell.Kind == tabular.Text && numeric {
			text := strings.TrimSpace(cell.Text)
			if truth := slices.Index([]string{"false", "true"}, FoldName(text)); boolean && truth >= 0 {
				return Int(int64(truth)), nil // as text, both would be false in a WHERE
			}
			_, notNumber := strconv.ParseFloat(text, 64)
			if number, exact := source.Number(text); exact {
				cell = number
			} else if text == "" {
				return Value{}, nil
			} else if onlyNumbers || notNumber == nil {
				return Value{}, fmt.Errorf("column %s is %s, which cannot hold %.40q as it is written", target.Name, target.Type, text)
			}
		}
		v, changes := valueOf(&cell), false
		switch {
		case v.IsNull() && target.NotNull && target.Affinity == AffinityText && source.EmptyIsNull:
			v = Text("")
		case v.kind == KindInt && target.Affinity == AffinityReal && (v.Int() > 1<<53 || v.Int() < -1<<53):
			changes = true
		case !postgres || v.IsNull():
		case target.Type == "real":
			kept, _ := strconv.ParseFloat(strconv.FormatFloat(v.Float(), 'g', -1, 32), 64)
			changes = kept != v.Float()
		case v.kind == KindFloat:
			_, fraction, _ := strings.Cut(strconv.FormatFloat(v.Float(), 'f', -1, 64), ".")
			changes = len(fraction) > scale
		case target.Type == "date":
			changes = strings.Trim(v.bytes[min(len(v.bytes), len(time.DateOnly)):], "T 0:.Z") != ""
		case strings.HasSuffix(target.Type, "without time zone"):
			changes = strings.Trim(strings.TrimLeft(zonedTime.FindString(v.bytes), ":.0123456789 "), "+-0:") != ""
		}
		if changes {
			return Value{}, fmt.Errorf("column %s is %s, which would change %s", target.Name, target.Type, v.Literal())
		}
		return v, nil
	}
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
