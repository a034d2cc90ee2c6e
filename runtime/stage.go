package runtime

import (
	"bufio"
	"context"
	"io"
	"os"

	"github.com/sojourn-agents/sojourn/runtime/internal/core"
	"github.com/sojourn-agents/sojourn/transport"
	"github.com/sojourn-agents/sojourn/transport/wire"
)

// To stage a blob, the sender sends an offer, hears how much the receiver has,
// sends the rest, and hears again once it is on disk.
type blobOffer struct {
	ID   core.BlobID
	Size int64
}

type blobAnswer struct {
	Have    int64
	Refusal string
}

func (n network) Stage(peer string, blob core.BlobID, done func(error)) {
	n.Go(func(ctx context.Context) { done(n.sendBlob(ctx, peer, blob)) })
}

func (h *Host) sendBlob(ctx context.Context, peer string, id core.BlobID) error {
	file, err := os.Open(h.blobs.Path(id))
	if err != nil {
		return core.Refused("its snapshot cannot be read: " + err.Error())
	}
	defer func() { _ = file.Close() }()
	size, err := file.Seek(0, io.SeekEnd)
	if err != nil {
		return err
	}
	return h.converse(ctx, peer, stageService, func(stream transport.Stream, reader *bufio.Reader) error {
		if err := wire.Send(stream, blobOffer{id, size}); err != nil {
			return err
		}
		answer, err := wire.Receive[blobAnswer](reader, maxQuestion)
		if err == nil && answer.Refusal == "" {
			rest := io.NewSectionReader(file, answer.Have, size-answer.Have)
			if _, err = io.CopyBuffer(stream, rest, make([]byte, 256<<10)); err == nil {
				answer, err = wire.Receive[blobAnswer](reader, maxQuestion)
			}
		}
		if answer.Refusal != "" {
			return core.Refused(answer.Refusal)
		}
		return err
	})
}

func (h *Host) receiveBlob(_ context.Context, stream transport.Stream) {
	reader := bufio.NewReader(stream)
	offer, err := wire.Receive[blobOffer](reader, maxQuestion)
	if err != nil || offer.Size < 0 {
		return
	}
	h.checkDisk()
	answer := blobAnswer{Have: offer.Size, Refusal: h.core.Admissible(int(offer.Size))}
	if answer.Refusal == "" {
		err = h.blobs.Receive(offer.ID, offer.Size, func(have int64) (io.Reader, error) {
			return reader, wire.Send(stream, blobAnswer{Have: have})
		})
	}
	if err == nil {
		_ = wire.Send(stream, answer) // a sender that does not hear tries again
	}
}
