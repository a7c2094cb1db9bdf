package experts

// Mask fills in which of a layer's experts are absent, and returns true, if
// decode rows are to be routed among the others. The caller must then pass what
// it would have chosen to Skipped. A layer with fewer experts present than a
// token needs is not masked, and waits as usual.
func (c *Cache) Mask(layer int, absent []bool) bool {
	if c.opts.OnMiss != OnMissSkip || c.isDraft(layer) {
		return false
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	count, first := 0, c.firstKey(layer)
	for expert := range c.shape.Experts {
		absent[expert] = !c.holds(first + expert)
		if !absent[expert] {
			count++
		}
	}
	c.masked = none
	if !c.fits() && count >= c.shape.TopK {
		c.masked = layer
	}
	return c.masked == layer
}

// Skipped counts the look-ups that decode rows would have made without the mask,
// and loads the absent ones in the background, if the policy would keep them.
func (c *Cache) Skipped(r Routing) {
	c.recorder.observe(r, c.layerOf[r.Layer], false, true)
	c.mu.Lock()
	defer c.mu.Unlock()
	c.observeDecode(r, true)
}
