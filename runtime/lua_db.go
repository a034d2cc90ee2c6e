package runtime

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/klauspost/compress/s2"

	"github.com/sojourn-agents/sojourn/runtime/internal/core"
	"github.com/sojourn-agents/sojourn/runtime/sitedb"
	"github.com/sojourn-agents/sojourn/transport/wire"
	"github.com/sojourn-agents/sojourn/vm"
)

const (
	nextRowName = "db.next"
	// readPatience is how long a read waits out a lock before the script hears of it.
	readPatience = 30 * time.Second
	// rowChunkSize is how much of a db.rows result is unpacked at a time.
	rowChunkSize = 16 << 10
)

func (h *Host) registerDatabase() {
	h.Register("db.query", dbQuery)
	h.Register("db.rows", dbRows)
	h.Register("db.exec", dbExec)
	h.Register("db.transaction", dbTransaction)
	h.Library().RegisterHidden(nextRowName, nextRow)
}

func statementOf(values []vm.Value) (statement sitedb.Statement, err error) {
	var isText bool
	if len(values) > 0 {
		statement.SQL, isText = values[0].AsString()
	}
	if !isText {
		return statement, errors.New("the SQL must come first, as a string")
	}
	statement.Args, err = SQLArgs(values[1:])
	return statement, err
}

// read runs the call's query. After a lock it calls consume again, from the start.
func (s *Step) read(c *vm.Call, consume func(names []string, rows *sitedb.Rows) error) error {
	statement, err := statementOf(c.Args())
	if err = errors.Join(s.step.Here(), err); err != nil {
		return err
	}
	return s.Block(func(ctx context.Context) error {
		for began := time.Now(); ; {
			err := s.host.site.Select(ctx, statement, func(rows *sitedb.Rows) error {
				return consume(sitedb.NamesAsWritten(statement.SQL, rows.Columns()), rows)
			})
			if !errors.Is(err, sitedb.ErrLocked) || time.Since(began) > readPatience || !sleep(ctx, 100*time.Millisecond) {
				return err
			}
		}
	})
}

func dbQuery(s *Step, c *vm.Call) error {
	var list *RowList
	err := s.read(c, func(names []string, rows *sitedb.Rows) error {
		list = s.RowList("read it with db.rows")
		err := list.Columns(names)
		for err == nil && rows.Next() {
			err = list.Row(rows.Row())
		}
		return err
	})
	if err != nil {
		return err
	}
	return c.Return(list.Value())
}

// The iterator of db.rows holds the whole result, compressed, so that it reads
// the same rows after a move or a restart. These are its upvalues.
const (
	rowsColumns = iota + 1 // a list of names
	rowsChunks             // a list of compressed runs of rows; those already read are false
	rowsNext               // the index of the next chunk
	rowsUnread             // the rest of the current chunk
)

func dbRows(s *Step, c *vm.Call) error {
	var columns, chunks *vm.Table
	most := s.host.config.Limits.AgentMemory
	err := s.read(c, func(names []string, rows *sitedb.Rows) (err error) {
		if columns, err = columnKeys(names); err != nil {
			return err
		}
		chunks = vm.NewTable(0, 0)
		var plain, packed []byte
		for size, more := Size(0), true; more; {
			if more = rows.Next(); more {
				for _, value := range rows.Row() {
					plain = value.Append(plain)
				}
			}
			if len(plain) < rowChunkSize && (more || len(plain) == 0) {
				continue
			}
			packed, plain = s2.Encode(packed[:cap(packed)], plain), plain[:0]
			if size += Size(len(packed)); size > most {
				return resultTooLarge(most, "read it in parts")
			}
			chunks.Append(vm.String(string(packed)))
		}
		return nil
	})
	if err != nil {
		return err
	}
	return c.Return(c.Closure(nextRowName, columns.Value(), chunks.Value(), vm.Number(1), vm.String("")))
}

var errDamagedRows = errors.New("the rows of this iterator are damaged")

func nextRow(c *vm.Call) error {
	names, isTable := c.Upvalue(rowsColumns).AsTable()
	unread, _ := c.Upvalue(rowsUnread).AsString()
	if !isTable {
		return errDamagedRows
	}
	if unread == "" {
		var err error
		if unread, err = nextChunk(c); err != nil {
			return err
		} else if unread == "" {
			return c.Return(vm.Nil)
		}
	}
	row := vm.NewTable(0, names.Len())
	for i := 1; i <= names.Len(); i++ {
		value, rest, err := sitedb.CutValue(unread)
		if err != nil {
			return errDamagedRows
		}
		row.Set(names.Index(i), luaValue(value))
		unread = rest
	}
	c.Spend(10 * names.Len())
	c.SetUpvalue(rowsUnread, vm.String(unread))
	return c.Return(row.Value())
}

func nextChunk(c *vm.Call) (string, error) {
	chunks, isTable := c.Upvalue(rowsChunks).AsTable()
	next, _ := c.Upvalue(rowsNext).AsNumber()
	if !isTable {
		return "", errDamagedRows
	}
	packed, more := chunks.Get(vm.Number(next)).AsString()
	if !more {
		return "", nil
	}
	const largestChunk = 256 << 20
	if size, err := s2.DecodedLen([]byte(packed)); err != nil || size > largestChunk {
		return "", errDamagedRows
	}
	plain, err := s2.Decode(nil, []byte(packed))
	chunks.Set(vm.Number(next), vm.Bool(false))
	c.SetUpvalue(rowsNext, vm.Number(next+1))
	c.Spend(len(plain) / 16)
	return string(plain), err
}

func dbExec(s *Step, c *vm.Call) error {
	statement, err := statementOf(c.Args())
	if err != nil {
		return err
	}
	return s.write(c, []sitedb.Statement{statement})
}

func dbTransaction(s *Step, c *vm.Call) error {
	list, err := c.Table(1)
	if err != nil {
		return err
	}
	var statements []sitedb.Statement
	items, err := itemsOf(list)
	for i := 0; i < len(items) && err == nil; i++ {
		values := items[i : i+1]
		if item, isTable := items[i].AsTable(); isTable {
			values, err = itemsOf(item)
		}
		var statement sitedb.Statement
		if err == nil {
			statement, err = statementOf(values)
			s.host.site.PadWithNulls(&statement) // a list cannot end in nil
		}
		if statements = append(statements, statement); err != nil {
			err = fmt.Errorf("statement %d: %w", i+1, err)
		}
	}
	if err != nil {
		return err
	}
	return s.write(c, statements)
}

// itemsOf reads a list that may have nil in it, up to its last item.
func itemsOf(list *vm.Table) ([]vm.Value, error) {
	count, last := 0, 0.0
	for key := range list.All() {
		index, ok := key.AsNumber()
		if !ok || index < 1 || index != float64(int(index)) {
			return nil, fmt.Errorf("a list was expected, and this table has the key %.40s", key)
		}
		count, last = count+1, max(last, index)
	}
	if int(last) > count+sitedb.MaxParams {
		return nil, errors.New("a list was expected, and this table is mostly gaps")
	}
	items := make([]vm.Value, int(last))
	for i := range items {
		items[i] = list.Index(i + 1)
	}
	return items, nil
}

func (s *Step) write(c *vm.Call, statements []sitedb.Statement) error {
	if err := s.step.Here(); err != nil {
		return err
	}
	if !s.MayWrite() {
		return fmt.Errorf("this agent has a member's rights, and %s does not let members write its tables; "+
			"launch it from an admin and send a child straight to each site, or set members_write there", s.host.Name())
	}
	return s.step.Write(c, wire.Marshal(statements))
}

// database implements core.Database.
type database struct{ site *sitedb.DB }

func (d database) WriteOnce(ctx context.Context, writer string, step uint64, packed []byte) (int64, error) {
	statements, err := wire.Unmarshal[[]sitedb.Statement](packed)
	if err != nil {
		return 0, err
	}
	changed, err := d.site.WriteOnce(ctx, writer, step, statements)
	return changed, retryIfLocked(err)
}

func (d database) Forget(ctx context.Context, writers []string) error {
	return retryIfLocked(d.site.Forget(ctx, writers...))
}

func retryIfLocked(err error) error {
	if errors.Is(err, sitedb.ErrLocked) {
		return fmt.Errorf("%w: %w", core.ErrRetry, err)
	}
	return err
}
