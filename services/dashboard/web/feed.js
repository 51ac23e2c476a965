// Something that is fetched again and again.

// After an error it keeps its last `value`. `rest` gives the wait after a load that took so long.
export class Feed {
  #timer;
  #latest;

  constructor(load, { rest, isWanted, onChange }) {
    Object.assign(this, { load, rest, isWanted, onChange });
  }

  async refresh() {
    clearTimeout(this.#timer);
    const began = performance.now();
    const request = (this.#latest = this.load());
    const outcome = await request.then(
      (value) => ({ value, error: null }),
      (error) => ({ error }),
    );
    if (request !== this.#latest) return;
    Object.assign(this, outcome);
    const wait = this.rest(performance.now() - began);
    this.#timer = setTimeout(() => this.isWanted() && this.refresh(), wait);
    this.onChange();
  }
}
