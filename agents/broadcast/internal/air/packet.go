// Package air is the one-way broadcast protocol: sealed packets, the indexed
// cycle that a station sends, and the tuner that follows it. It does no I/O.
//
// A packet, with integers big-endian:
//
//	clear   format (1) | station (8) | number (8)
//	sealed  AES-256-GCM, with the clear part as associated data, of
//	        heading | up to partSize bytes of an item or the index | signature
//
// The fleet's secret keeps outsiders from reading. The signature, over the
// clear part, the heading and the data, keeps members from speaking for a station.
package air

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"slices"

	"github.com/sojourn-agents/sojourn/agents/internal/cache"
)

const (
	format = 1

	// partSize leaves a whole packet under 1,200 bytes, which no path fragments.
	partSize = 1024
	// maxItemSize bounds an item, and the index.
	maxItemSize = 4 << 20

	labelSize     = 1 + 8 + 8
	signatureSize = 64
)

// Reasons to drop a packet.
var (
	errForged   = errors.New("the packet was not sealed and signed by its station")
	errReplayed = errors.New("the packet has been heard before")
	errClock    = errors.New("this host's clock is behind the station's, so the age of a result cannot be known")
)

// A StationID is the start of a station's public key.
type StationID [8]byte

// A Label is the clear part of a packet: enough to skip it unread.
type Label struct {
	Station StationID
	Number  uint64 // rises with each packet, also across restarts
}

// ReadLabel returns the unverified label of a packet, if it is of our format.
func ReadLabel(packet []byte) (Label, bool) {
	if len(packet) < labelSize || packet[0] != format {
		return Label{}, false
	}
	return Label{StationID(packet[1:9]), binary.BigEndian.Uint64(packet[9:])}, true
}

// A heading says where a packet stands in its cycle and what it is part of.
type heading struct {
	Sent      int64  // the station's clock, in Unix milliseconds
	Position  uint32 // in the cycle
	Length    uint32 // of the cycle
	NextIndex uint32 // packets from this one to the next of an index
	IsIndex   bool
	Digest    cache.Key // of the whole item or index
	Size      uint32    // of the same
	Part      uint32
}

// A Seal encrypts and decrypts the packets of one station.
type Seal struct {
	station StationID
	cipher  cipher.AEAD
}

// NewSeal derives a station's seal from the fleet's secret.
func NewSeal(secret [32]byte, station StationID) Seal {
	key := sha256.Sum256(slices.Concat(secret[:], station[:]))
	// Neither call can fail with a 32-byte AES key.
	block, _ := aes.NewCipher(key[:])
	// Random nonces stay unique when a restored station repeats its numbers.
	gcm, _ := cipher.NewGCMWithRandomNonce(block)
	return Seal{station, gcm}
}

func (s Seal) close(number uint64, h heading, data []byte, sign func([]byte) []byte) []byte {
	label := binary.BigEndian.AppendUint64(append([]byte{format}, s.station[:]...), number)
	message, _ := binary.Append(slices.Clone(label), binary.BigEndian, h) // h has a fixed size
	message = append(message, data...)
	message = append(message, sign(message)...)
	return append(label, s.cipher.Seal(nil, nil, message[labelSize:], label)...)
}

func (s Seal) open(packet []byte, verify func(message, signature []byte) bool) (heading, []byte, error) {
	var h heading
	label := packet[:labelSize]
	message, err := s.cipher.Open(slices.Clone(label), nil, packet[labelSize:], label)
	if err != nil || len(message) < labelSize+signatureSize {
		return h, nil, errForged
	}
	message, signature := message[:len(message)-signatureSize], message[len(message)-signatureSize:]
	if !verify(message, signature) {
		return h, nil, errForged
	}
	n, err := binary.Decode(message[labelSize:], binary.BigEndian, &h)
	if err != nil || h.Position >= h.Length || h.Size > maxItemSize {
		return h, nil, errForged
	}
	return h, message[labelSize+n:], nil
}
