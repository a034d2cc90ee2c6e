package core

// A blob belongs to one agent, but the outbox, the agent come back, and a backup may all refer to it.

func (h *Host) holdBlob(id *BlobID) {
	if id != nil {
		h.blobRefs[*id]++
	}
}

func (h *Host) releaseBlob(id *BlobID) {
	if id == nil {
		return
	}
	// The journal on disk refers to it until the next commit.
	h.whenDurable(func() {
		if h.blobRefs[*id]--; h.blobRefs[*id] == 0 {
			delete(h.blobRefs, *id)
			h.Blobs.Remove(*id)
		}
	})
}

// UsesBlob reports whether an agent here refers to the blob.
func (h *Host) UsesBlob(id BlobID) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.blobRefs[id] > 0
}

func (h *Host) pinBlobs() (ids []BlobID, unpin func()) {
	for id := range h.blobRefs {
		ids = append(ids, id)
		h.holdBlob(&id)
	}
	return ids, func() {
		h.locked(func() {
			for i := range ids {
				h.releaseBlob(&ids[i])
			}
		})
	}
}
