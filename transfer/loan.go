package transfer

import (
	"context"

	"github.com/sluice/sluice/internal/wire"
)

// Loan is a value on its way to another stage of the same process.
type Loan struct {
	Value     any
	SizeBytes int64
	// Release frees Value. Whoever holds the loan last, and does not keep Value, calls it.
	Release func()

	taken chan struct{}
}

// Lend holds a loan until Take. Each Lend needs an AwaitTaken.
func (e *Endpoint) Lend(loan Loan) Offer {
	offer := Offer{ID: wire.NewID(), Transport: Local}
	loan.taken = make(chan struct{})
	e.mu.Lock()
	defer e.mu.Unlock()
	e.loans[offer.ID] = &loan
	return offer
}

// Take hands over the loan behind an offer of this endpoint, once.
func (e *Endpoint) Take(offer Offer) (*Loan, bool) {
	e.mu.Lock()
	defer e.mu.Unlock()
	loan, found := e.loans[offer.ID]
	if found {
		delete(e.loans, offer.ID)
		close(loan.taken)
	}
	return loan, found
}

// AwaitTaken waits until the loan is taken, and releases it if ctx ends first.
func (e *Endpoint) AwaitTaken(ctx context.Context, offer Offer) {
	e.mu.Lock()
	loan, found := e.loans[offer.ID]
	e.mu.Unlock()
	if !found {
		return
	}
	select {
	case <-loan.taken:
	case <-ctx.Done():
		if _, ours := e.Take(offer); ours {
			loan.Release()
		}
	}
}
