/* Your code for the stages that would otherwise stand in. `run` uses this list, and `camshaft
   deploy` keeps your edits of this file and builds with them. For example:

       static int track(camshaft_frame *frame, int segment, void *user) {
           const struct camshaft_objects *found = camshaft_data(frame->models, NAME_DETECTIONS);
           struct tracks *tracks = frame->stages[2].buffer;
           ...
           return 0;
       }

       {"objects", "track", track, sizeof(struct tracks), .lock_free = 1},

   The plan's header lists each task's stages, models and sources. */
#include "camshaft_ecu.h"

const camshaft_own_stage camshaft_own_stages[] = {
    {0},
};
