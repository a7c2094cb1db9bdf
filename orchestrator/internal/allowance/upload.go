package allowance

import "github.com/sluice/sluice/client"

// Upload is a large body that is claimed part by part. Several would fill the memory together, and none could end. So a
// part is admitted only while there would be room for the whole, and all but the upload that is nearest its end must leave a
// margin too. That one can then end, although its whole is an estimate and other claims have come since.
type Upload struct {
	claim                   *Claim
	wholeBytes, marginBytes int64
}

// Upload begins a body that will take the claim to about wholeBytes. Its owner must End it.
func (c *Claim) Upload(wholeBytes, marginBytes int64) *Upload {
	return &Upload{claim: c, wholeBytes: wholeBytes, marginBytes: marginBytes}
}

// Bring is [Claim.Bring] for a part.
func (u *Upload) Bring(bytes int64) *client.Error {
	c, a := u.claim, u.claim.allowance
	a.mu.Lock()
	defer a.mu.Unlock()
	roomBytes := max(bytes, u.restBytes())
	if !u.isNearestItsEnd() {
		spareBytes := max(0, a.ceiling(brought, u.wholeBytes)-u.wholeBytes)
		roomBytes += min(u.marginBytes, spareBytes/2) // or the largest bodies would need an idle server
	}
	if err := c.refusal(brought, roomBytes); err != nil {
		return err
	}
	a.uploads[u] = struct{}{}
	c.resize(c.bytes + bytes)
	return nil
}

// End leaves the claim as it is.
func (u *Upload) End() {
	a := u.claim.allowance
	a.mu.Lock()
	defer a.mu.Unlock()
	delete(a.uploads, u)
}

func (u *Upload) restBytes() int64 { return u.wholeBytes - u.claim.bytes }

// isNearestItsEnd is false before the first part, so that every upload begins with a margin.
func (u *Upload) isNearestItsEnd() bool {
	uploads := u.claim.allowance.uploads
	for other := range uploads {
		if other.restBytes() < u.restBytes() {
			return false
		}
	}
	_, hasBegun := uploads[u]
	return hasBegun
}
