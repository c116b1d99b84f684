// Compares the slice and frames that the user chose with those that the service found.

export const PHASE_LABELS = { diastole: "End-diastole", between: "Between", systole: "End-systole" };

/** Return a label and a warning for a result whose `frames` differ from `automatic`, or null. */
export function checkFrames(frames, automatic, frameCount) {
  if (!frames || !automatic || Object.keys(frames).every((name) => frames[name] === automatic[name])) return null;

  const getDistance = (first, second) => Math.min(Math.abs(first - second), frameCount - Math.abs(first - second));
  const isNearer = (phase, other) => getDistance(frames[phase], automatic[other]) < getDistance(frames[phase], automatic[phase]);
  const found = `The service found end-diastole at frame ${automatic.diastole} and end-systole at frame ${automatic.systole}, in slice ${automatic.slice}.`;
  if (isNearer("diastole", "systole") && isNearer("systole", "diastole")) {
    return { label: "Frames look swapped", warning: `End-diastole and end-systole look swapped, so the result may be wrong. ${found}` };
  }
  return { label: "Frames chosen by hand", warning: `The frames or the slice were chosen by hand. ${found}` };
}
