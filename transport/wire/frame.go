package wire

import (
	"bufio"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"slices"
)

// A frame is the payload's length as a uvarint, then the payload.

const (
	// A payload up to this size is copied behind its length, so that an
	// unbuffered stream sends one packet and not two.
	maxCopied = 32 << 10
	// No more than this is allocated on a peer's word alone.
	firstRead = 64 << 10
)

// WriteFrame writes payload as one frame.
func WriteFrame(w io.Writer, payload []byte) error {
	e := encoders.Get().(*encoder)
	defer e.release()
	e.buffer.Write(binary.AppendUvarint(e.buffer.AvailableBuffer(), uint64(len(payload))))
	if len(payload) <= maxCopied {
		e.buffer.Write(payload)
		payload = nil
	}
	if _, err := w.Write(e.buffer.Bytes()); err != nil || payload == nil {
		return err
	}
	_, err := w.Write(payload)
	return err
}

// ReadFrame reads a frame of at most limit bytes. It returns io.EOF only between
// frames.
func ReadFrame(r *bufio.Reader, limit int) ([]byte, error) {
	size, err := binary.ReadUvarint(r)
	if err != nil {
		return nil, err
	}
	if size > uint64(limit) {
		return nil, fmt.Errorf("a message of %d bytes is over the limit of %d", size, limit)
	}
	var payload []byte
	for have := 0; have < int(size); have = len(payload) {
		more := min(int(size)-have, max(3*have, firstRead))
		payload = slices.Grow(payload, more)[:have+more]
		if _, err := io.ReadFull(r, payload[have:]); errors.Is(err, io.EOF) {
			return nil, io.ErrUnexpectedEOF
		} else if err != nil {
			return nil, err
		}
	}
	return payload, nil
}

// Send writes v as one frame.
func Send[T any](w io.Writer, v T) error {
	e := encoders.Get().(*encoder)
	defer e.release()
	e.encode(v)
	return WriteFrame(w, e.buffer.Bytes())
}

// Receive reads a frame of at most limit bytes and decodes it.
func Receive[T any](r *bufio.Reader, limit int) (T, error) {
	payload, err := ReadFrame(r, limit)
	if err != nil {
		var zero T
		return zero, err
	}
	return Unmarshal[T](payload)
}
