package experts

import (
	"slices"

	"github.com/sluice/sluice/internal/engine/experts/policy"
	"github.com/sluice/sluice/internal/engine/experts/store"
)

// The experts of a prediction head compete for slots like any others, so a head that is not used holds none. But they are in no
// pack, profile, trace or hand-off, and are not counted as hits or misses. All those are then the same with and without the head.

// drafts returns the keys of the prediction head. Without one the range is empty, and still starts after the model's last key.
func (s Shape) drafts() policy.KeyRange {
	first := s.layersBefore(len(s.Layers)) * s.Experts
	return policy.KeyRange{First: first, End: first + min(len(s.Draft), 1)*s.Experts}
}

// slotLayout is layout with the prediction head.
func (s Shape) slotLayout() store.Layout {
	return store.NewLayout(s.Experts, append(slices.Clip(s.Layers), s.Draft))
}

func (c *Cache) isDraft(modelLayer int) bool { return modelLayer == len(c.shape.Layers) }

// observeDraft shows the prediction head's routing to the policies alone.
func (c *Cache) observeDraft(r Routing) {
	for _, expert := range r.Experts {
		key := c.drafts.First + int(expert)
		if c.vram != nil {
			c.vram.policy.Use(key)
		}
		if c.vram == nil || !c.vram.present[key] {
			c.ram.policy.Use(key)
		}
	}
}

// openUnpacked opens the model file beside a pack, if there is a prediction head. The budget has the buffers of one set of
// readers, which is enough, since those of a pack never touch theirs.
func (m *ramStorage) openUnpacked() (err error) {
	if c := m.tier.cache; m.drives.arePacks() && c.drafts.Len() > 0 {
		m.unpacked, err = c.openDrives(store.ModelSource(c.model, c.layout))
	}
	return err
}

// drivesOf returns the drives that have the experts of a layer.
func (m *ramStorage) drivesOf(layer int) drives {
	if c := m.tier.cache; m.unpacked != nil && c.drafts.Has(layer*c.shape.Experts) {
		return m.unpacked
	}
	return m.drives
}
