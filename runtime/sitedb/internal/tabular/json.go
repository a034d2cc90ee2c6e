package tabular

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/go-json-experiment/json/jsontext"
)

// objects is the source for JSON objects, one to a line or in an array.
type objects struct {
	*jsontext.Decoder
	file *File
	seen []bool // by column, in this row

	lines   *bufio.Reader // follows the decoder through the text
	counted int64
	line    int
}

func newObjects(f *File) *objects {
	return &objects{
		Decoder: jsontext.NewDecoder(bufio.NewReaderSize(f.open(), chunkSize), jsontext.AllowDuplicateNames(true)),
		file:    f, lines: bufio.NewReaderSize(f.open(), chunkSize), line: 1,
	}
}

func (o *objects) offset() int64 { return o.counted &^ (chunkSize - 1) }

func (o *objects) next(r *record) error {
	err := o.object(r)
	if err == nil || errors.Is(err, io.EOF) {
		return err
	}
	if fault, ok := errors.AsType[*jsontext.SyntacticError](err); ok {
		o.countTo(fault.ByteOffset)
		switch err = fault.Err; {
		case errors.Is(err, io.ErrUnexpectedEOF):
			err = errShort
		case strings.Contains(err.Error(), "invalid UTF-8"): // the library does not export it
			err = errEncoding
		}
	}
	return fmt.Errorf("line %d: %w", o.line, err)
}

func (o *objects) countTo(offset int64) {
	for o.counted < offset {
		text, err := o.lines.Peek(int(min(offset-o.counted, chunkSize)))
		o.line, o.counted = o.line+bytes.Count(text, []byte("\n")), o.counted+int64(len(text))
		if _, _ = o.lines.Discard(len(text)); err != nil {
			return
		}
	}
}

func (o *objects) object(r *record) error {
	token, err := o.ReadToken()
	for err == nil && (token.Kind() == '[' || token.Kind() == ']') {
		token, err = o.ReadToken()
	}
	if err != nil {
		return err
	}
	if o.countTo(o.InputOffset()); token.Kind() != '{' {
		return errors.New("each row must be a JSON object")
	}
	r.line, r.cells, r.literal, o.seen = o.line, r.cells[:0], r.literal[:0], o.seen[:0]
	for position := 0; o.PeekKind() != '}'; position++ {
		if err := o.member(r, position); err != nil {
			return err
		}
	}
	_, err = o.ReadToken()
	return err
}

func (o *objects) member(r *record, position int) error {
	key, err := o.ReadValue()
	if err != nil {
		return err
	}
	i, err := o.file.placeKey(unquote(key), position)
	if err != nil {
		return err
	}
	for len(r.cells) <= i {
		r.cells, r.literal, o.seen = append(r.cells, ""), append(r.literal, false), append(o.seen, false)
	}
	if o.seen[i] {
		return fmt.Errorf("the key %s appears twice", key)
	}
	o.seen[i] = true
	value, err := o.ReadValue()
	if err == nil {
		r.cells[i], r.literal[i] = jsonCell(value)
	}
	return err
}

func jsonCell(value jsontext.Value) (cell string, literal bool) {
	switch value.Kind() {
	case '"':
		return string(unquote(value)), true
	case '{', '[':
		value = value.Clone()
		_ = value.Compact() // the decoder has checked it
		return string(value), true
	case 'n':
		return "", false
	case 't':
		return "1", false
	case 'f':
		return "0", false
	}
	return string(value), false
}

func unquote(quoted jsontext.Value) []byte {
	if bytes.IndexByte(quoted, '\\') < 0 {
		return quoted[1 : len(quoted)-1]
	}
	text, _ := jsontext.AppendUnquote(nil, quoted) // the decoder has checked it
	return text
}
