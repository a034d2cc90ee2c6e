package vm

import (
	"bytes"
	"errors"
	"fmt"
	"hash/maphash"
	"io"
	"math"
	"strconv"
	"strings"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/sojourn-agents/sojourn/vm/internal/numeral"
)

func openJSON(l *Library) {
	l.registerAll("json.", map[string]Func{"encode": jsonEncode, "decode": jsonDecode})
}

func jsonEncode(c *Call) error {
	w := newJSONWriter(min(c.m.limits.Memory/2, maxPlainSize))
	err := w.value(c.Arg(1), 0)
	if c.Spend(10 + w.size()/4); w.size() > w.most && w.most < maxPlainSize {
		return outOfMemory(c.m.limits.Memory)
	} else if err != nil {
		return fmt.Errorf("cannot encode as JSON: %w", err)
	}
	c.m.room -= cap(w.text)
	return c.giveOne(c.m.finishText(w.text))
}

func jsonDecode(c *Call) error {
	text, err := c.String(1)
	if err != nil {
		return err
	}
	c.Spend(50 + len(text))
	value, err := decodeJSON([]byte(text), c.m.limits.Memory)
	if err != nil {
		return err
	}
	return c.Return(value)
}

// ToJSON writes plain data. A table with only the keys 1 to n, or none, is an array.
func ToJSON(v Value) ([]byte, error) { return encodeJSON(v, maxPlainSize) }

type jsonWriter struct {
	text  []byte
	extra int // work that the text does not show: deleted entries, and a string that did not fit
	most  int
}

func newJSONWriter(most int) jsonWriter { return jsonWriter{text: make([]byte, 0, 64), most: most} }

func (w *jsonWriter) size() int { return len(w.text) + w.extra }

func encodeJSON(v Value, most int) ([]byte, error) {
	w := newJSONWriter(most)
	err := w.value(v, 0)
	return w.text, err
}

func (w *jsonWriter) value(v Value, depth int) (err error) {
	if v.isString() && w.size()+v.length() > w.most {
		w.extra += v.length()
	}
	if w.size() > w.most {
		return fmt.Errorf("it takes more than %s", sizeText(w.most))
	}
	if need := len(w.text) + v.textLength() + 16; need > cap(w.text) {
		// By quarters, as append grows it, the garbage would be four times the text.
		w.text = append(make([]byte, 0, max(need, min(2*cap(w.text), w.most+64))), w.text...)
	}
	switch v.kind() {
	case kindNil:
		w.text = append(w.text, "null"...)
	case kindBoolean:
		w.text = strconv.AppendBool(w.text, v.Truthy())
	case kindNumber:
		if math.IsNaN(v.float()) || math.IsInf(v.float(), 0) {
			return fmt.Errorf("JSON has no number %s", v)
		}
		w.text = appendExact(w.text, v.float())
	case kindString:
		if w.text, err = jsontext.AppendQuote(w.text, v.text()); err != nil {
			return fmt.Errorf("the string %.40q is not UTF-8", v.text())
		}
	case kindTable:
		if depth == maxPlainDepth {
			return errPlainDepth
		}
		t := v.table()
		keys, holes := t.count()
		if w.extra += holes; keys > 0 {
			return w.object(t, depth+1)
		}
		return w.array(t.array, depth+1)
	default:
		return fmt.Errorf("it has a %s in it", v.TypeName())
	}
	return nil
}

// appendExact writes the fewest digits that read back as n.
func appendExact(text []byte, n float64) []byte {
	if i, whole := numeral.Whole(n); whole {
		return strconv.AppendInt(text, i, 10)
	}
	if size := math.Abs(n); size < 1e-6 && n != 0 || size > numeral.MaxExact {
		return strconv.AppendFloat(text, n, 'e', -1, 64)
	}
	return strconv.AppendFloat(text, n, 'f', -1, 64)
}

func (w *jsonWriter) array(items []Value, depth int) error {
	w.text = append(w.text, '[')
	for i, item := range items {
		if i > 0 {
			w.text = append(w.text, ',')
		}
		if err := w.value(item, depth); err != nil {
			return err
		}
	}
	w.text = append(w.text, ']')
	return nil
}

func (w *jsonWriter) object(t *Table, depth int) error {
	separator := byte('{')
	for key, value := range t.All() {
		if key.isNumber() {
			if key = adopt(appendExact(nil, key.float())); !t.Get(key).IsNil() {
				return fmt.Errorf("a table has both the number and the string %s as keys", key)
			}
		} else if !key.isString() {
			return fmt.Errorf("a table has a %s as a key", key.TypeName())
		}
		w.text, separator = append(w.text, separator), ','
		if err := w.value(key, depth); err != nil {
			return err
		}
		w.text = append(w.text, ':')
		if err := w.value(value, depth); err != nil {
			return err
		}
	}
	w.text = append(w.text, '}')
	return nil
}

// FromJSON reads one JSON value. Null is nil, and an integer beyond 2^53 is its decimal string.
func FromJSON(text []byte) (Value, error) {
	return decodeJSON(text, DefaultLimits().Memory)
}

type jsonReader struct {
	*jsontext.Decoder
	room    int
	pending []entry   // the members of the objects that are open
	names   [64]Value // recent keys, by hash, so that records share them
}

func decodeJSON(text []byte, room int) (Value, error) {
	// The decoder reads a bytes.Buffer in place.
	r := jsonReader{Decoder: jsontext.NewDecoder(bytes.NewBuffer(text), jsontext.AllowDuplicateNames(true)), room: room}
	value, err := r.value()
	if r.room < 0 {
		return Nil, outOfMemory(room)
	} else if err == nil {
		if _, err = r.ReadToken(); err == nil {
			err = errors.New("more follows the value")
		} else if errors.Is(err, io.EOF) {
			return value, nil
		}
	} else if errors.Is(err, io.EOF) {
		err = errors.New("the text is empty")
	}
	return Nil, fmt.Errorf("cannot decode the JSON: %s", strings.TrimPrefix(err.Error(), "jsontext: "))
}

func (r *jsonReader) value() (Value, error) {
	token, err := r.ReadToken()
	if r.room < 0 {
		return Nil, io.ErrShortBuffer
	} else if err != nil {
		return Nil, err
	}
	switch kind := token.Kind(); kind {
	case 't', 'f':
		return Bool(kind == 't'), nil
	case '"':
		text := token.String()
		r.room -= len(text)
		return String(text), nil
	case '0':
		text := token.String()
		n, _ := numeral.Parse(text)
		if math.Abs(n) >= numeral.MaxExact && !strings.ContainsAny(text, ".eE") && number(n).String() != text {
			return String(text), nil
		} else if math.IsInf(n, 0) {
			return Nil, fmt.Errorf("the number %.40s is too large", text)
		}
		return number(n), nil
	case '[', '{':
		if r.StackDepth() > maxPlainDepth {
			return Nil, fmt.Errorf("it nests more than %d deep", maxPlainDepth)
		}
		read := r.array
		if kind == '{' {
			read = r.object
		}
		t, err := read()
		if err != nil {
			return Nil, err
		}
		r.room -= t.footprint()
		_, err = r.ReadToken()
		return t.Value(), err
	}
	return Nil, nil
}

func (r *jsonReader) array() (*Table, error) {
	t := NewTable(0, 0)
	for r.PeekKind() != ']' {
		item, err := r.value()
		if err != nil {
			return nil, err
		}
		r.room -= valueSize
		t.push(item)
	}
	r.room += len(t.array) * valueSize // which is in its footprint
	t.trim()
	return t, nil
}

func (r *jsonReader) object() (*Table, error) {
	first := len(r.pending)
	for r.PeekKind() != '}' {
		key, err := r.name()
		if err != nil {
			return nil, err
		}
		value, err := r.value()
		if err != nil {
			return nil, err
		}
		r.room -= entrySize
		r.pending = append(r.pending, entry{key, value})
	}
	members := r.pending[first:]
	t := NewTable(0, len(members))
	for _, e := range members {
		t.setEntry(e.key, e.value)
	}
	r.room += len(members) * entrySize
	r.pending = r.pending[:first]
	return t, nil
}

func (r *jsonReader) name() (Value, error) {
	quoted, err := r.ReadValue()
	if err != nil {
		return Nil, err
	}
	name := quoted[1 : len(quoted)-1]
	if bytes.IndexByte(name, '\\') >= 0 {
		name, err = jsontext.AppendUnquote(nil, quoted)
	}
	recent := &r.names[maphash.Bytes(hashSeed, name)%uint64(len(r.names))]
	if !recent.isString() || recent.text() != string(name) {
		r.room -= len(name)
		*recent = String(string(name))
	}
	return *recent, err
}
