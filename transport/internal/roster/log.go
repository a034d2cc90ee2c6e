package roster

import (
	"bufio"
	"bytes"
	"fmt"
	"hash/crc32"
	"os"

	"github.com/sojourn-agents/sojourn/transport/wire"
)

// The roster file is logHeader and then a frame for each batch of entries. It is
// only appended to, so a copy taken at any moment is sound.
const logHeader = "sojourn roster 1\n"

type batch struct {
	Entries  []byte
	Checksum uint32
}

func encodeBatch(entries []Signed) []byte {
	var frame bytes.Buffer
	data := wire.Marshal(entries)
	_ = wire.Send(&frame, batch{data, crc32.ChecksumIEEE(data)}) // a Buffer cannot fail
	return frame.Bytes()
}

// Encode returns a roster file that holds r.
func (r *Roster) Encode() []byte { return append([]byte(logHeader), encodeBatch(r.Except(nil))...) }

// Decode reads a roster file up to the first batch that a crash left torn, and
// returns how many bytes were sound. Signatures were checked before writing.
func Decode(fleet Key, data []byte) (r *Roster, sound int, err error) {
	body, ok := bytes.CutPrefix(data, []byte(logHeader))
	if !ok {
		return nil, 0, fmt.Errorf("it is not a roster that this hostd can read: it starts %.20q", data)
	}
	unread := bytes.NewReader(body)
	frames := bufio.NewReader(unread)
	var all []Signed
	for {
		sound = len(data) - unread.Len() - frames.Buffered()
		b, err := wire.Receive[batch](frames, len(body))
		if err != nil || crc32.ChecksumIEEE(b.Entries) != b.Checksum {
			break
		}
		entries, err := wire.Unmarshal[[]Signed](b.Entries)
		if err != nil {
			break
		}
		all = append(all, entries...)
	}
	r, _, err = New(fleet).merge(all, false)
	return r, sound, err
}

// A Log is an open roster file.
type Log struct {
	file *os.File
	size int64
}

// OpenLog opens a roster file to add to it after its first size bytes.
func OpenLog(path string, size int) (*Log, error) {
	file, err := os.OpenFile(path, os.O_WRONLY, 0)
	if err != nil {
		return nil, err
	}
	if err := file.Truncate(int64(size)); err != nil {
		_ = file.Close()
		return nil, err
	}
	return &Log{file, int64(size)}, nil
}

// Append adds entries, all or none. After a failure the next call overwrites
// whatever was written.
func (l *Log) Append(entries []Signed, sync bool) error {
	n, err := l.file.WriteAt(encodeBatch(entries), l.size)
	if err == nil && sync {
		err = l.file.Sync()
	}
	if err == nil {
		l.size += int64(n)
	}
	return err
}

// Close closes the file.
func (l *Log) Close() error { return l.file.Close() }
